"""Gathers the shards of an evaluation into each pass's ranks, metrics and times."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import DETAILS, EvaluationJob, Key, Pass
from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, Grouping
from tta4sr.evaluation.shards import Shard
from tta4sr.policy.text import NONE, Policy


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
        targets = pa.concat_tables(
            storage.read_table(s.file(job.tallies, ".parquet")) for s in shards
        )
        grouping = Grouping.of(targets)
        ranks = {key: _by_seed(targets[f"ranks of {key}"]) for key in keys}
        seconds, cosines = (
            dict(zip(keys, np.sum([tally[name] for tally in tallies], 0).tolist(), strict=True))
            for name in ("seconds", "similarities")
        )
        encoded = max(1, counts["requests"] - counts["fallback_users"])
        compared = [one.key for one in passes if asked.similarity and one.policy.operators]
        timed = {
            one.policy: [seconds for tally in tallies for seconds in tally["latencies"][number]]
            for number, one in enumerate(passes)
            if one.is_detailed
        }
        return cls(
            passes,
            grouping,
            ranks,
            seconds,
            {key: cosines[key] / encoded for key in compared},
            {"users": int(grouping.users.max()) + 1, **counts},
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


def _by_seed(ranks: pa.ChunkedArray) -> np.ndarray:
    """A list of ranks per target -> [seeds, targets]."""
    return ranks.combine_chunks().flatten().to_numpy().reshape(len(ranks), -1).T.copy()
