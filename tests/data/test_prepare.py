import random
from collections import Counter

import pyarrow.parquet as pq
import pytest

from tests.data.helpers import NOON, SECOND, as_csv, histories, prepared, sequences, write
from tta4sr.data.dataset import USERS_PER_ROW_GROUP


def random_rows(seed, rows=400, moments=30):
    draw = random.Random(seed).randrange
    return [(draw(draw(60) + 1), draw(draw(50) + 1), NOON + draw(moments)) for _ in range(rows)]


def plain(rows, min_count, keep_repeats):
    rows = sorted(rows, key=lambda row: row[2])
    pairs = [(str(user), str(item)) for user, item, _ in rows]
    pairs = pairs if keep_repeats else list(dict.fromkeys(pairs))
    while True:
        users, items = Counter(u for u, _ in pairs), Counter(i for _, i in pairs)
        core = [(u, i) for u, i in pairs if min(users[u], items[i]) >= min_count]
        if core == pairs:
            return {user: [i for u, i in core if u == user] for user in users}
        pairs = core


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_a_plain_implementation(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("tta4sr.ingest.histories._ROWS_PER_PIECE", 17)
    rows, options = random_rows(seed), {"min_count": 1 + seed % 5, "keep_repeats": seed % 2 == 0}
    dataset = prepared(write(tmp_path, as_csv(rows)), tmp_path, ties="file", **options)
    assert sequences(dataset) == plain(rows, **options)
    assert dataset.manifest["interactions"] + sum(dataset.manifest["dropped"].values()) == len(rows)


def test_the_fingerprint_follows_content_and_seed_but_not_row_order(tmp_path):
    rows = random_rows(0)

    def fingerprint(rows, **options):
        return prepared(write(tmp_path, as_csv(rows)), tmp_path, **options).fingerprint

    first = fingerprint(rows)
    assert first == "561ababc38eeb7ed"  # no upgrade of a library may move it
    assert fingerprint(random.Random(1).sample(rows, len(rows))) == first
    assert fingerprint(rows, seed=1) != first
    assert fingerprint(rows, split="time") != first
    assert fingerprint([(user, f"0{item}", time) for user, item, time in rows]) != first


def test_a_users_tie_order_is_the_same_alone_and_in_a_dataset(tmp_path):
    rows = random_rows(0, moments=2)
    whole = sequences(prepared(write(tmp_path, as_csv(rows)), tmp_path, min_count=1, seed=3))
    alone = write(tmp_path, as_csv(row for row in reversed(rows) if row[0] == 2))
    assert histories(alone, seed=3) == {"2": whole["2"]}


def test_shuffled_ties_are_even(tmp_path):
    rows = [(user, item, NOON) for user in range(3000) for item in "abc"]
    orders = Counter(map("".join, histories(write(tmp_path, as_csv(rows))).values()))
    assert len(orders) == 6 and all(420 < count < 580 for count in orders.values())


@pytest.mark.parametrize(("ties", "warned"), [("file", True), ("shuffle", False)])
def test_warns_when_ties_follow_the_item_id(tmp_path, capsys, ties, warned):
    rows = [(user, item, NOON + item // 6) for user in range(5) for item in range(11)]
    dataset = prepared(write(tmp_path, as_csv(rows)), tmp_path, ties=ties)
    output = capsys.readouterr()
    assert dataset.manifest["tie_share"] == 0.9 and "90.0%" in output.out
    assert ("order of their item ids" in output.err) == warned


def test_every_dropped_row_has_a_cause(tmp_path, capsys):
    rows = [(user, item, 5, NOON) for user in "uv" for item in "ab"] + [
        ("", "a", 5, NOON),
        ("u", "", 5, NOON),
        ("u", "c", 5, ""),
        ("u", "c", "", NOON),
        ("u", "c", '"3,5"', NOON),
        ("u", "c", 4, NOON - 1),
        ("u", "c", 4, NOON + 2),
        ("u", "a", 4, NOON + 1),
        ("w", "a", 4, NOON),
        ("u", "c", 4, NOON),
    ]
    log = write(tmp_path, as_csv(rows, "user,item,rating,time"))
    options = {"min_rating": 4, "since": "2023-11-14T12:00Z", "until": NOON + 2, "min_count": 2}
    manifest = prepared(log, tmp_path, **options).manifest
    once = ("no_user", "no_item", "no_time", "no_rating", "below_min_rating", "repeat")
    expected = dict.fromkeys((*once, "rare_user", "rare_item"), 1) | {"outside_dates": 2}
    assert manifest["dropped"] == expected
    assert manifest["input"] == {"rows": 14, "users": 3} and manifest["interactions"] == 4
    assert capsys.readouterr().out.count("Dropped") == len(expected)


def test_leave_one_out(tmp_path):
    dataset = prepared(write(tmp_path, "u a b c d\nv a b\nw a\n"), tmp_path, min_count=1)
    assert dataset.training().to_lists() == [[0, 1], [0], [0]]
    assert dataset.requests("validation").targets.tolist() == [2]
    assert dataset.requests("test").targets.tolist() == [3, 1]
    assert dataset.manifest["cases"] == {"validation": 1, "test": 2}
    assert dataset.target_times("test") is None
    options = dataset.manifest["options"]
    assert (options["format"], options["ties"], options["keep_repeats"]) == (
        "sequences",
        "file",
        True,
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (720, 810)),
        ({"validation_from": "2023-11-14T12:05Z", "test_from": NOON + 400}, (300, 400)),
        ({"test_from": NOON + 450}, (400, 450)),
        ({"validation_from": NOON + 500}, (500, 700)),
    ],
)
def test_split_by_time(tmp_path, options, expected):
    rows = [(user, step, NOON + step) for step, (user, _, _) in enumerate(random_rows(0, 900))]
    dataset = prepared(
        write(tmp_path, as_csv(rows)), tmp_path, min_count=1, split="time", **options
    )
    validation, test = expected
    cutoffs = {"validation": (NOON + validation) * SECOND, "test": (NOON + test) * SECOND}
    assert dataset.manifest["cutoffs"] == cutoffs
    # An item's index is also its second, so the items show when each event happened.
    assert sorted(dataset.training().values) == list(range(validation))
    for split, start, stop in (("validation", validation, test), ("test", test, 900)):
        cases = dataset.requests(split)
        assert cases.histories.values.max() < start <= cases.targets.min()
        assert cases.targets.max() < stop and len(cases) == dataset.manifest["cases"][split]


@pytest.mark.parametrize(
    "content",
    [
        'item_id\ttitle\n1\t"Soap, ""mild"""\n2\t\n9\tOther\n',
        '1::Soap, "mild"::Bath\n8::The Name Game::Toy\n9::Video::Toy\n',
        'id,Name\n1,"Soap, ""mild"""\n1,Again\n',
        '{"parent_asin": "1", "title": "Soap, \\"mild\\""}\n{"parent_asin": "2"}\n',
    ],
)
def test_titles(tmp_path, content):
    titles = write(tmp_path, content, "titles")
    dataset = prepared(write(tmp_path, "u 2\nu 1\n"), tmp_path, min_count=1, titles=titles)
    assert dataset.items.to_pylist() == [
        {"index": 0, "item_id": "1", "title": 'Soap, "mild"'},
        {"index": 1, "item_id": "2", "title": None},
    ]


def test_users_are_in_id_order_in_row_groups(tmp_path):
    users = [str(user) for user in range(USERS_PER_ROW_GROUP + 1)]
    log = write(tmp_path, "".join(f"{user} a b c d e\n" for user in reversed(users)), "Shop.txt")
    dataset = prepared(log, tmp_path)
    assert list(sequences(dataset)) == users and dataset.manifest["name"] == "Shop"
    (part,) = (tmp_path / "dataset" / "sequences").iterdir()
    assert pq.read_metadata(part).row_group(0).num_rows == USERS_PER_ROW_GROUP
