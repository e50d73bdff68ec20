"""Each target makes one input from a seed and reads it, which may only succeed or be refused."""

import io
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

from tests.fuzz.damage import ODD_TEXTS, damaged, stored
from tta4sr import InputError
from tta4sr.importing.id_maps import read_id_map
from tta4sr.ingest.histories import read_histories
from tta4sr.ingest.id_checks import read_rule_list
from tta4sr.ingest.items import read_items
from tta4sr.ingest.options import DATE_FORMATS, LogFormat, LogOptions
from tta4sr.parts.registry import EVIDENCE, MODEL_TABLES, OPERATORS
from tta4sr.policy.rules import CandidateRules, HistoryOptions
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import Policy

TIMES = "%s", "%s000", "%s.25", "%F", "%FT%T%z", "%d/%m/%Y %H:%M", "%Y%m%d %H%M", "%b %d %Y", "%H%M"
TYPES = [
    *[pa.int8(), pa.uint64(), pa.float16(), pa.float64(), pa.bool_(), pa.binary(), pa.null()],
    *[pa.decimal128(30, 3), pa.decimal256(60, 0), pa.date32(), pa.date64(), pa.large_string()],
    *[pa.timestamp("s", "+05:30"), pa.timestamp("ns"), pa.duration("s"), pa.time64("us")],
]
COLUMNS = "1", "2", "3", "4", "0", "date", "é", "none", "event", "in.item", "in"
KINDS = "view", "View ", "buy", "remove_from_cart", "hide", ""
OPTIONS = {
    "format": LogFormat.__args__,
    "date_format": [*DATE_FORMATS, "%Y%m%d", "%d/%m/%Y %H:%M", "%Q", "%", "%H"],
    "encoding": ["utf-16", "cp1252", "utf-8-sig", "utf-32", "shift_jis", "utf-7"],
    **dict.fromkeys(["user", "item", "time", "rating", "kind"], COLUMNS),
    **dict.fromkeys(["target_kind", "ignore_kind"], (("view",), ("Buy", ""), ("hide",))),
    "min_rating": [3.0],
    "since": [0, 1_700_000_000 * 10**9],
    "ties": ["file"],
    "keep_repeats": [True],
    "drop_user": [("1",), ("",)],
}
ENTRIES = OPERATORS | MODEL_TABLES | EVIDENCE
ODD_VALUES = [None, True, -1, 0, 2**70, 0.5, float("nan"), [], [[]], [7], {}, {"a": 1}, *ODD_TEXTS]


def _events(random):
    spelling, columns = random.choice(TIMES), {"user": [], "item": [], "rating": [], "time": []}
    if random.random() < 0.2:
        columns["date"] = []
    if random.random() < 0.4:
        columns["event"] = []
    for _ in range(random.choice([1, 3, 12, 40])):
        second = 1_700_000_000 + random.randrange(10**7)
        moment = datetime.fromtimestamp(second, UTC)
        time = moment.strftime(spelling.replace("%s", str(second)))
        row = {"user": random.randrange(4), "item": random.randrange(9), "time": time}
        row |= {
            "rating": random.randint(1, 5),
            "date": f"{moment:%F}",
            "event": random.choice(KINDS),
        }
        for name, values in columns.items():
            values.append(random.choice(ODD_TEXTS) if random.random() < 0.01 else str(row[name]))
    return columns


def _items(random):
    names = random.sample(["title", "description", "genres", "price"], random.randint(1, 4))
    texts = ["A pan", "a|b", "['a', 'b']", "", "1", *random.sample(ODD_TEXTS, 2)]
    return {name: random.choices(texts, k=5) for name in [random.choice(["item", "id"]), *names]}


def _nested(random, columns):
    """Records with some of the columns in an inner record or a list, and a few odd values."""
    inner = random.sample(sorted(columns), random.choice([0, 0, 1, 2]))
    shape = random.choice([lambda x: x, lambda x: [x, x], lambda x: [{"a": [x]}]])
    for row in zip(*columns.values(), strict=True):
        record = dict(zip(columns, row, strict=True))
        record |= {"in": shape({name: record.pop(name) for name in inner})} if inner else {}
        if random.random() < 0.05:
            record[random.choice(sorted(record))] = random.choice(ODD_VALUES[:12])
        yield record


def _parquet(random, columns):
    arrays = {name: pa.array(values) for name, values in columns.items()}
    for name in random.sample(sorted(arrays), 2):
        with suppress(pa.ArrowException):
            arrays[name] = arrays[name].cast(pa.int64())
            arrays[name] = arrays[name].cast(random.choice(TYPES), safe=False)
    if random.random() < 0.4:
        inner = random.sample(sorted(arrays), 2)
        records = pa.StructArray.from_arrays([arrays.pop(name) for name in inner], inner)
        offsets = sorted(random.choices(range(len(records) + 1), k=len(records) + 1))
        arrays["in"] = random.choice([records, pa.ListArray.from_arrays(offsets, records)])
    pq.write_table(pa.table(arrays), file := io.BytesIO(), compression="none")
    return file.getvalue()


def read_log(random, folder):
    is_items = random.random() < 0.15
    columns = _items(random) if is_items else _events(random)
    rows, kind = list(zip(*columns.values(), strict=True)), random.random()
    if kind < 0.2:
        content = _parquet(random, columns)
    elif kind < 0.4:
        lines = "\n".join(map(json.dumps, _nested(random, columns)))
        content = (re.sub(r'"([\d.]+)"', r"\1", lines) if kind < 0.3 else lines).encode()
    else:
        separator, quote = random.choice([",", ",", "\t", ";", "::", " "]), random.choice(["", '"'])
        rows = [list(columns)] * (kind < 0.8) + [row[: 2 if kind > 0.93 else 9] for row in rows]
        content = "\n".join(separator.join(quote + x + quote for x in row) for row in rows).encode()
    file = folder / random.choice(["log", "log", "log", "date=2024-01-31/log", "user=/day=x/log"])
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(stored(random, content))
    names = random.sample(sorted(OPTIONS), random.choice([0, 0, 0, 1, 1, 3]))
    options = LogOptions(**{name: random.choice(OPTIONS[name]) for name in names})
    if is_items:
        assert read_items(str(file), options.encoding, options.item)["item"].is_unique().all()
    else:
        assert read_histories(str(file), options).items.lengths.all()


def _part(random):
    entry = ENTRIES[name := random.choice(sorted(ENTRIES))]
    defaults = {key: value.default for key, value in entry.parameters.items()}
    if random.random() < 0.3:
        defaults |= {"weight": 2, "positions": "fixed", "proportion": 0.5}
    keys = random.sample(sorted(defaults), random.randint(0, min(2, len(defaults))))
    values = [random.choice([defaults[key]] * 4 + [random.choice(ODD_TEXTS)]) for key in keys]
    return f"{name}:" + ",".join(f"{k}={v}" for k, v in zip(keys, values, strict=True))


def read_policy(random, folder):
    text = "+".join(_part(random) for _ in range(random.choice([1, 1, 2, 4])))
    if random.random() < 0.6:
        policy = Policy.parse(damaged(random, text.encode()).decode(errors="surrogateescape"))
        assert Policy.parse(str(policy)) == policy
        return
    policy, rules = Policy.parse("tmask_r"), CandidateRules(deny=("a",))
    StoredPolicy(policy, 0, rules, HistoryOptions(), "0").write(str(folder))
    content = json.loads((file := folder / "policy.json").read_text())
    content |= {"replay": {"refresh_every": "1d", "lags": {}}} if random.random() < 0.3 else {}
    place = random.choice([content, content, content["candidates"], content.get("replay") or {}])
    key = random.choice([*place, "deny", "policy", "evidence_until", "evidence_sha256", "lags"])
    place[key] = random.choice([text, *ODD_VALUES[: random.choice([12, 99])]])
    file.write_bytes(damaged(random, json.dumps(content).encode()))
    StoredPolicy.read(str(file))


def read_list(random, folder):
    known = ["1", "7", "007", "a b", "a,b", "é", '12" pan']
    line = random.choice(["{}", "{}", '"{}"', "{},,", "{},why", "0\t{}", "{}.0"])
    lines = [line.format(item) for item in random.choices([*known, "item"], k=random.randint(0, 9))]
    content = random.choice(["\n", "\r\n", "\r"]).join(lines)
    encoded = content.encode(random.choice(["utf-8"] * 6 + ["utf-8-sig", "utf-16", "cp1252"]))
    (file := folder / "ids").write_bytes(stored(random, encoded))
    if random.random() < 0.3:
        ids = [line for lines in read_id_map(str(file), known).values() for line in lines]
    else:
        ids = read_rule_list(str(file), known)
    assert all(item and item == item.strip() for item in pa.array(ids, pa.string()).to_pylist())


TARGETS = {"logs": read_log, "policies": read_policy, "lists": read_list}


def outcome(target, seed, folder):
    try:
        TARGETS[target](Random(seed), folder)
    except InputError as error:
        assert "\n" not in str(error) and len(str(error)) < 2000, str(error)[:3000]
        return "refused"
    return "read"
