"""What an evaluation asks of its workers."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from tta4sr.core.hashing import draws
from tta4sr.data.cases import Cases
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import KeyLabels
from tta4sr.data.requests import Split
from tta4sr.data.schedule import Schedule
from tta4sr.policy.rules import NamedRules
from tta4sr.policy.text import Policy

Precision = Literal["fp32", "bf16"]
DETAILS = "-details.parquet"  # beside a shard's tallies, if any policy is detailed


@dataclass(frozen=True)
class Sample:
    """A seeded sample of users: those whose id hashes to at most `limit`, on a scale of 0 to 1."""

    seed: int
    limit: float

    @classmethod
    def of(cls, dataset: Dataset, size: int | None, seed: int) -> Self | None:
        if size is None or size >= dataset.users:
            return None
        drawn = draws(dataset.read(["user_id"])["user_id"].to_pylist(), "sample", seed)
        return cls(seed, float(np.sort(drawn)[size - 1]))

    def holds(self, user_ids: list[str]) -> np.ndarray:
        return draws(user_ids, "sample", self.seed) <= self.limit

    def select(self, cases: Cases) -> Cases:
        return cases.take(np.flatnonzero(self.holds(cases.user_ids.to_pylist())))


@dataclass(frozen=True)
class Inputs:
    """What is scored, for which users, and under which rules."""

    dataset: str
    model: str
    rules: NamedRules
    index_file: str | None = None  # the evidence index, if a policy needs one
    batch_size: int | None = None
    sample: Sample | None = None
    key_labels: str | None = None  # a folder from `keys`; only its users are scored
    schedule: Schedule | None = None  # under replay, whose workers keep the evidence themselves
    answers_file: str | None = None  # the tables of the model's one-item answers

    def share(self, users: int) -> float:
        """About how many of the dataset's `users` are scored, as a fraction."""
        labelled = KeyLabels.open(self.key_labels).users / users if self.key_labels else 1
        return min(labelled, self.sample.limit if self.sample else 1)


@dataclass(frozen=True)
class Pass:
    """One policy over all cases, under conditions that may differ from the evaluation's."""

    policy: Policy
    keep_seen: bool
    name: str | None = None  # needed if the policy's text does not tell it apart
    schedule: Schedule | None = None
    is_retrained: bool = False
    is_nightly: bool = False  # with each history as it was at the latest refresh
    is_published: bool = True  # whether it gets a row of metrics, and its ranks are kept

    @property
    def key(self) -> Policy | str:
        return self.name or self.policy


@dataclass(frozen=True)
class Evaluation:
    """Rank each user's target under every policy and seed."""

    inputs: Inputs
    split: Split
    policies: tuple[Policy, ...]
    seeds: tuple[int, ...]
    similarity: bool = False
    precision: Precision = "fp32"
    cutoffs: tuple[int, ...] = ()  # the Ks of the metrics, beside the usual ones
    detailed: tuple[Policy, ...] = ()  # also keep these policies' top-10 lists, and time them
    other_rule: tuple[Policy, ...] = ()  # these take the opposite of the inputs' seen-item rule
    further: tuple[Pass, ...] = ()
    retrained: Inputs | None = None  # the same with another model, for the passes that ask for it

    @property
    def passes(self) -> list[Pass]:
        keep_seen = self.inputs.rules.keep_seen
        own = [Pass(policy, keep_seen != (policy in self.other_rule)) for policy in self.policies]
        return [*own, *self.further]


@dataclass(frozen=True)
class EvaluationJob:
    worker: ClassVar[str] = "tta4sr.evaluation.evaluator:Evaluator"

    evaluation: Evaluation
    ranks: str  # the folder for each shard's ranks
    tallies: str  # the folder for each shard's counts and times, written last to mark it done
