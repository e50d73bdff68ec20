"""Gathers the shards of an evaluation into each policy's ranks, metrics and times."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import DETAILS, EvaluationJob, Pass
from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, Grouping
from tta4sr.evaluation.shards import Shard
from tta4sr.policy.text import NONE, Policy

Key = Policy | str  # a pass's policy, or its name if it has one


@dataclass(frozen=True)
class Results:
    passes: list[Pass]
    grouping: Grouping
    ranks: dict[Key, np.ndarray]  # each [seeds, targets]
    seconds: dict[Key, float]
    similarities: dict[Key, float]
    counts: dict[str, int]
    detail_files: list[str]  # a row per request, with a column of top-10 lists per detailed policy
    latencies: dict[Policy, float]  # a detailed policy's median seconds for one request
    device: str
    nearest_seconds: float  # finding nearest items; not counted in any policy's seconds

    @classmethod
    def gather(cls, job: EvaluationJob, shards: list[Shard]) -> Self:
        asked, passes = job.evaluation, job.evaluation.passes
        keys = [one.key for one in passes]
        tallies = [storage.read_json(shard.file(job.tallies, ".json")) for shard in shards]
        counts: Counter[str] = Counter()
        for tally in tallies:
            counts.update(tally["counts"])
        if not counts["requests"]:
            raise InputError(f"no user of the sample has a {asked.split} target; raise --max-users")
        sizes = [tally["counts"]["targets"] for tally in tallies]
        ranks: dict[Key, np.ndarray] = {}
        for folder, is_published in (job.ranks, True), (job.tallies, False):
            if own := [one.key for one in passes if one.is_published == is_published]:
                columns = (
                    storage.read_table(s.file(folder, ".parquet"), ["rank"])[0] for s in shards
                )
                shapes = ((len(own), len(asked.seeds), size) for size in sizes)
                pieces = [c.to_numpy().reshape(s) for c, s in zip(columns, shapes, strict=True)]
                ranks |= dict(zip(own, np.concatenate(pieces, 2), strict=True))
        grouping = _replayed(job, shards, sizes) if asked.inputs.schedule else Grouping()
        users = counts["requests"] if grouping.users is None else int(grouping.users.max()) + 1
        seconds, cosines = (
            dict(zip(keys, np.sum([tally[name] for tally in tallies], 0).tolist(), strict=True))
            for name in ("seconds", "similarities")
        )
        encoded = max(1, counts["requests"] - counts["fallback_users"])
        compared = [one.key for one in passes if asked.similarity and one.policy.operators]
        timed = {
            key: [one for tally in tallies for one in tally["latencies"][keys.index(key)]]
            for key in asked.detailed
        }
        return cls(
            passes,
            grouping,
            ranks,
            seconds,
            {key: cosines[key] / encoded for key in compared},
            {"users": users, **counts},
            [shard.file(job.tallies, DETAILS) for shard in shards],
            {key: float(np.median(seconds)) for key, seconds in timed.items()},
            tallies[0]["device"],
            sum(tally["nearest_seconds"] for tally in tallies),
        )

    def values(self, key: Key, metric: str = MAIN_METRIC) -> np.ndarray:
        return self.grouping.values(self.ranks[key], metric)

    def gain(self, key: Key, over: Key, metric: str = MAIN_METRIC) -> Gain:
        return self.grouping.gain(self.ranks[key], self.ranks[over], metric)

    @property
    def detailed(self) -> list[Policy]:
        return list(self.latencies)

    def details(self, column: str) -> Iterator[tuple[slice, pa.Array]]:
        """A column a shard at a time, since lists are large, with the rows that each piece has."""
        start = 0
        for file in self.detail_files:
            piece = storage.read_table(file, [column])[column].combine_chunks()
            yield slice(start, start := start + len(piece)), piece

    def detail(self, column: str, row: int) -> Any:
        rows, piece = next(found for found in self.details(column) if row < found[0].stop)
        return piece[row - rows.start].as_py()

    def rows(self, metrics: list[str]) -> list[dict[str, Any]]:
        rows = []
        for one in (one for one in self.passes if one.is_published):
            key = one.key
            row: dict[str, Any] = {"policy": str(key), "keep_seen": one.keep_seen}
            if one.name:
                row["runs_policy"] = str(one.policy)
            row |= {metric: float(self.values(key, metric).mean()) for metric in metrics}
            row["seconds"] = self.seconds[key]
            if key in self.similarities:
                row["similarity"] = self.similarities[key]
            if NONE in self.ranks:
                row["gain"] = {m: asdict(self.gain(key, NONE, m)) for m in metrics}
            rows.append(row)
        return rows


def _replayed(job: EvaluationJob, shards: list[Shard], sizes: list[int]) -> Grouping:
    """Each shard's file of ranks begins with one row for each of its `sizes` targets."""
    tables = (
        storage.read_table(s.file(job.ranks, ".parquet"), ["user_id", "time"]) for s in shards
    )
    firsts = (table.take(np.arange(n)) for table, n in zip(tables, sizes, strict=True))
    return Grouping.of_replayed(pa.concat_tables(firsts))
