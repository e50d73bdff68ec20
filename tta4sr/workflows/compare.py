"""`compare`: each run against the first, request by request, from the ranks in their folders."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import limits, storage
from tta4sr.core.accuracy import KINDS
from tta4sr.core.plugins import is_import_path
from tta4sr.errors import InputError
from tta4sr.evaluation.metrics import Difference, Gain, Grouping, label
from tta4sr.options.evaluation import CompareOptions
from tta4sr.policy.text import Part, part_texts
from tta4sr.report.exports import check_table_destination, write_records
from tta4sr.report.roles import short_names
from tta4sr.report.run_folder import EVALUATION
from tta4sr.report.text_tables import tabulate
from tta4sr.workflows import console

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    name: str  # as the user gave it
    folder: str
    manifest: dict[str, Any]

    @classmethod
    def open(cls, given: str) -> Self:
        folder = storage.resolve_input(given)
        return cls(given, folder, storage.read_manifest(folder, EVALUATION))

    @property
    def rows(self) -> dict[str, Row]:
        return {row["policy"]: row for row in self.manifest["policies"]}

    @property
    def main_row(self) -> Row:
        return self.rows[self.manifest.get("chosen") or next(iter(self.rows))]

    def row(self, wanted: str) -> Row:
        """By a policy's text, in any spelling, or by a role."""
        named = {role: row for row in self.rows.values() for role in row.get("roles", [])}
        if found := (named | self.rows).get(wanted):
            return found
        matches = [policy for policy in self.rows if _spells(wanted, policy)]
        if len(matches) == 1:
            return self.rows[matches[0]]
        choices = ", ".join(map(repr, matches or named or self.rows))
        count = "more than one" if matches else "no"
        raise InputError(f"{self.name} has {count} row {wanted[:200]!r}; it has {choices}")

    def label(self, row: Row) -> str:
        rows = self.manifest["policies"]
        return short_names(rows)[rows.index(row)]

    def ranks(self, row: Row) -> tuple[pa.Table, np.ndarray]:
        """What names each target, in a fixed order, and their [seeds, targets] ranks."""
        files = storage.list_parts(storage.join(self.folder, "ranks"))
        shards = (storage.read_table(file) for file in files)
        own = [shard.filter(pc.equal(shard["policy"], row["policy"])) for shard in shards]
        if storage.read_manifest(self.folder, EVALUATION) != self.manifest:
            raise InputError(f"{self.name} was replaced while it was being read; start again")
        targets, seeds = self.manifest["counts"]["targets"], len(self.manifest["seeds"])
        if sum(map(len, own)) != seeds * targets:
            raise InputError(f"{self.name} lacks some of its ranks; run it again")
        table = pa.concat_tables(own)
        keys = [name for name in ("user_id", "time", "item_id") if name in table.column_names]
        table = table.sort_by([(name, "ascending") for name in ("seed", *keys)])
        return table.select(keys)[:targets], table["rank"].to_numpy().reshape(seeds, targets)

    def rules(self, row: Row) -> dict[str, object]:
        manifest = self.manifest
        return {
            "seen-item rules": row["keep_seen"],
            "allow or deny lists": manifest["candidates"],
            "refresh intervals": manifest.get("replay", {}).get("refresh_every"),
        }


@dataclass(frozen=True)
class Pair:
    """A row of one run, against a row of the baseline run."""

    base: Run
    base_row: Row
    run: Run
    row: Row

    @classmethod
    def by_default(cls, base: Run, run: Run) -> list[Self]:
        """A sweep stands for its chosen row and for its model, an evaluation for every row."""
        shared = [policy for policy in base.rows if policy in run.rows]
        pairs = [(policy, policy) for policy in shared]
        if "chosen" in base.manifest and "chosen" in run.manifest:
            pairs = [("none", "none")]
        own = [[policy for policy in one.rows if policy not in shared] for one in (base, run)]
        if "chosen" not in base.manifest | run.manifest and len(own[0]) == len(own[1]) == 1:
            pairs.append((own[0][0], own[1][0]))
        elif "chosen" in base.manifest | run.manifest or not shared:
            pairs.insert(0, (base.main_row["policy"], run.main_row["policy"]))
        return [cls(base, base.rows[a], run, run.rows[b]) for a, b in dict.fromkeys(pairs)]

    @property
    def sides(self) -> tuple[str, str]:
        ours, theirs = self.run.label(self.row), self.base.label(self.base_row)
        return f"{self.run.name}: {ours}", f"{self.base.name}: {theirs}"

    @property
    def differing_rules(self) -> list[str]:
        ours, theirs = self.run.rules(self.row), self.base.rules(self.base_row)
        return [name for name in ours if ours[name] != theirs[name]]

    def differences(self, metrics: Sequence[str]) -> list[dict[str, Any]]:
        (base_targets, base_ranks), (targets, ranks) = (
            self.base.ranks(self.base_row),
            self.run.ranks(self.row),
        )
        self._check_requests(base_targets, targets)
        grouping = Grouping.of(targets)
        records = []
        for metric in metrics:
            values, baseline = grouping.values(ranks, metric), grouping.values(base_ranks, metric)
            difference = Difference.of(values, baseline, grouping.users)
            low, high = difference.interval
            records.append(
                {"run": self.run.name, "policy": self.row["policy"]}
                | {"baseline_run": self.base.name, "baseline_policy": self.base_row["policy"]}
                | {"metric": metric, "value": float(values.mean())}
                | {"baseline": float(baseline.mean()), "difference": difference.mean}
                | {"low": low, "high": high, "p_value": difference.p_value}
                | {"requests": len(values), "users": difference.draws}
            )
        return records

    def _check_requests(self, base_targets: pa.Table, targets: pa.Table) -> None:
        """A replay's ranks name their targets. Otherwise only the same dataset vouches for them."""
        first, second = self.base.manifest, self.run.manifest
        is_named = "time" in targets.column_names and base_targets.equals(targets)
        if first["split"] != second["split"]:
            cause = f"one ranks {first['split']} targets and the other {second['split']} targets"
        elif first["dataset"]["fingerprint"] != second["dataset"]["fingerprint"] and not is_named:
            cause = "they are on different datasets; evaluate both models on one"
        elif not base_targets.equals(targets):
            cause = "they rank different users; give both the same --max-users, --seed and --keys"
        else:
            return
        raise InputError(f"{self.base.name} and {self.run.name} have other requests: {cause}")


def compare_runs(options: CompareOptions) -> list[dict[str, Any]]:
    runs, tta, out = options.runs, options.tta, options.out
    if len(runs) < 2:
        raise InputError("give at least two runs; to compare rows of one, give it twice with --tta")
    if len(tta) not in (0, 1, len(runs)):
        raise InputError(f"give --tta once, or once for each of the {len(runs)} runs")
    for name in options.metric:
        _check_metric(name)
    base, *others = opened = [Run.open(given) for given in runs]
    if out:
        check_table_destination(out := storage.resolve_output(out), (run.folder for run in opened))
    if tta:
        base_row, *rows = (run.row(wanted) for run, wanted in zip(opened, cycle(tta)))
        pairs = [Pair(base, base_row, *other) for other in zip(others, rows, strict=True)]
    else:
        pairs = [pair for run in others for pair in Pair.by_default(base, run)]

    found = [pair.differences(options.metric) for pair in pairs]
    records = [record for own in found for record in own]
    for pair, own in zip(pairs, found, strict=True):
        _show(pair, own)
    console.say("Paired over {requests:,} requests of {users:,} users.".format_map(records[0]))
    for pair in pairs:
        if rules := pair.differing_rules:
            console.warn(f"{' and '.join(pair.sides)} differ in their {' and '.join(rules)} too")
    compared = sum(pair.run is others[-1] for pair in pairs)
    if not tta and max(len(run.rows) for run in opened) > compared:
        console.say("The runs have other rows too; name them with --tta.")
    if out:
        write_records(out, records)
    return records


def _spells(wanted: str, stored: str) -> bool:
    ours, theirs = part_texts(wanted), part_texts(stored)
    return len(ours) == len(theirs) and all(map(_spells_part, ours, theirs))


def _spells_part(wanted: str, stored: str) -> bool:
    """A user's own part is not imported, so its defaults are unknown: any value will do for a
    setting that is left out."""
    if is_import_path(wanted.partition(":")[0]):
        return _pieces(wanted) <= _pieces(stored)
    with suppress(InputError):
        return str(Part.parse(wanted)) == stored
    return False


def _pieces(part: str) -> set[tuple[str, str | float]]:
    """Its name and its settings, with numbers as numbers."""
    name, _, rest = part.partition(":")
    found: dict[str, str | float] = {"": name.strip()}
    for key, _, value in (pair.partition("=") for pair in rest.split(",") if pair.strip()):
        found[key.strip()] = value.strip()
        with suppress(ValueError):
            found[key.strip()] = float(value)
    return {*found.items()} - {("weight", 1)}  # stored text leaves that out


def _check_metric(name: str) -> None:
    match = re.fullmatch(rf"({'|'.join(KINDS)})_at_([1-9][0-9]{{0,8}})", name)
    if name != "mrr" and not (match and int(match[2]) <= limits.TOP):
        forms = ", ".join(f"{kind}_at_K" for kind in KINDS)
        raise InputError(f"--metric {name[:40]!r} is not mrr or {forms}, with K to {limits.TOP:,}")


def _show(pair: Pair, records: list[dict[str, Any]]) -> None:
    gains = [
        Gain(*(one[key] for key in ("difference", "low", "high", "baseline"))) for one in records
    ]
    p_values = [one["p_value"] for one in records]
    columns = {
        "from": [f"{gain.baseline:.4f}" for gain in gains],
        "to": [f"{gain.reached:.4f}" for gain in gains],
        "difference": [*map(str, gains)],
        "95% interval": [gain.interval for gain in gains],
        "p": [f"{p:.4f}" if p >= 0.0001 else "<0.0001" for p in p_values],
    }
    console.say_wrapped(", against ".join(pair.sides))
    console.say(*tabulate("metric", [label(one["metric"]) for one in records], columns))
    console.say("")
