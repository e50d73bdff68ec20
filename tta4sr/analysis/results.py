"""Gathers the shards of an evaluation into each policy's ranks, metrics and times."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tta4sr import storage
from tta4sr.analysis.metrics import METRICS, Gain, per_user
from tta4sr.errors import InputError
from tta4sr.jobs.evaluation import EvaluationJob
from tta4sr.jobs.shards import Shard
from tta4sr.policy.text import NONE, Policy


@dataclass(frozen=True)
class Results:
    ranks: dict[Policy, np.ndarray]  # each [seeds, users]
    seconds: dict[Policy, float]
    similarities: dict[Policy, float]
    counts: dict[str, int]
    features: dict[str, np.ndarray]  # each [users]; only if the job has detailed policies
    shown: dict[Policy, Counter[int]]  # how many top-10 lists hold each item
    nearest_seconds: float  # finding nearest items; not counted in any policy's seconds

    @classmethod
    def gather(cls, job: EvaluationJob, shards: list[Shard]) -> Self:
        asked = job.evaluation
        tallies = [storage.read_json(shard.file(job.tallies, ".json")) for shard in shards]
        counts: Counter[str] = Counter()
        shown: dict[Policy, Counter[int]] = {policy: Counter() for policy in asked.detailed}
        ranks = []
        for shard, tally in zip(shards, tallies, strict=True):
            counts.update(tally["counts"])
            for lists, pairs in zip(shown.values(), tally["shown"], strict=True):
                lists.update(dict(pairs))
            column = storage.read_table(shard.file(job.ranks, ".parquet"), ["rank"])["rank"]
            shape = len(asked.policies), len(asked.seeds), tally["counts"]["users"]
            ranks.append(column.to_numpy().reshape(shape))
        seconds, cosines = (
            np.sum([tally[key] for tally in tallies], 0).tolist()
            for key in ("seconds", "similarities")
        )
        if not counts["users"]:
            raise InputError(f"no user of the sample has a {asked.split} target; raise --max-users")
        encoded = max(1, counts["users"] - counts["fallback_users"])
        names = tallies[0]["features"]
        return cls(
            dict(zip(asked.policies, np.concatenate(ranks, 2), strict=True)),
            dict(zip(asked.policies, seconds, strict=True)),
            {p: c / encoded for p, c in zip(asked.policies, cosines, strict=False) if p.views},
            dict(counts),
            {name: np.concatenate([t["features"][name] for t in tallies]) for name in names},
            shown,
            sum(tally["nearest_seconds"] for tally in tallies),
        )

    def gain(self, policy: Policy, over: Policy, metric: str) -> Gain:
        return Gain.paired(per_user(self.ranks[policy], metric), per_user(self.ranks[over], metric))

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for policy, ranks in self.ranks.items():
            row: dict[str, Any] = {"policy": str(policy)}
            row |= {metric: float(per_user(ranks, metric).mean()) for metric in METRICS}
            row["seconds"] = self.seconds[policy]
            if policy in self.similarities:
                row["similarity"] = self.similarities[policy]
            if NONE in self.ranks:
                row["gain"] = {m: asdict(self.gain(policy, NONE, m)) for m in METRICS}
            rows.append(row)
        return rows
