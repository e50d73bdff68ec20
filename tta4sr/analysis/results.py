"""Gathers the shards of an evaluation into the content of metrics.json."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tta4sr import storage
from tta4sr.analysis.exports import TABLES
from tta4sr.analysis.metrics import METRICS, Gain, per_user
from tta4sr.augment.policy import NONE, Policy
from tta4sr.errors import InputError
from tta4sr.inference import stored_policy
from tta4sr.inference.jobs import EvaluationJob, Shard

EVALUATION = storage.Format("evaluation", "metrics.json", 1, "`tta4sr eval`", ("ranks", "logs"))
REPORT = "report.html"
SWEEP = storage.Format(
    "sweep",
    "metrics.json",
    1,
    "`tta4sr sweep`",
    (*EVALUATION.entries, REPORT, *TABLES, stored_policy.FORMAT.manifest, stored_policy.EVIDENCE),
)


@dataclass(frozen=True)
class Results:
    ranks: dict[Policy, np.ndarray]  # each [seeds, users]
    seconds: dict[Policy, float]
    similarities: dict[Policy, float]
    counts: dict[str, int]
    features: dict[str, np.ndarray]  # each [users]; only if the job has detailed policies
    shown: dict[Policy, Counter[int]]  # how many top-10 lists hold each item
    nearest_seconds: float  # the search for nearest items, which is in no policy's seconds

    @classmethod
    def gather(cls, job: EvaluationJob, shards: list[Shard]) -> Self:
        tallies = [storage.read_json(shard.file(job.tallies, ".json")) for shard in shards]
        counts: Counter[str] = Counter()
        shown: dict[Policy, Counter[int]] = {policy: Counter() for policy in job.detailed}
        ranks = []
        for shard, tally in zip(shards, tallies, strict=True):
            counts.update(tally["counts"])
            for lists, pairs in zip(shown.values(), tally["shown"], strict=True):
                lists.update(dict(pairs))
            column = storage.read_table(shard.file(job.ranks, ".parquet"), ["rank"])["rank"]
            shape = len(job.policies), len(job.seeds), tally["counts"]["users"]
            ranks.append(column.to_numpy().reshape(shape))
        seconds, cosines = (
            np.sum([tally[key] for tally in tallies], 0).tolist()
            for key in ("seconds", "similarities")
        )
        if not counts["users"]:
            raise InputError(f"no user of the sample has a {job.split} target; raise --max-users")
        encoded = max(1, counts["users"] - counts["fallback_users"])
        return cls(
            dict(zip(job.policies, np.concatenate(ranks, 2), strict=True)),
            dict(zip(job.policies, seconds, strict=True)),
            {p: c / encoded for p, c in zip(job.policies, cosines, strict=False) if p.views},
            dict(counts),
            {
                k: np.concatenate([t["features"][k] for t in tallies])
                for k in tallies[0]["features"]
            },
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


def row_label(row: dict[str, Any]) -> str:
    """A short name for a row of metrics.json. A blend's text is too long for a table."""
    roles = [role for role in row.get("roles", []) if role != "chosen"]
    name = roles[0] if roles and "+" in row["policy"] else row["policy"]
    if roles and roles[0].endswith(" alone"):
        name = roles[0]
    name = {"control": "control: popularity prior", "evidence": "all evidence, no model"}.get(
        name, name
    )
    return name + " (chosen)" * ("chosen" in row.get("roles", []))
