"""What an evaluation asks of its workers."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from tta4sr.core.hashing import draws
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import KeyLabels
from tta4sr.data.protocol import Requests, Split
from tta4sr.data.schedule import Schedule
from tta4sr.policy.rules import NamedRules
from tta4sr.policy.text import Policy

Precision = Literal["fp32", "bf16"]
Key = Policy | str  # a pass's policy, or its name if it has one
DETAILS = "-details.parquet"  # beside a shard's tallies, if any pass is detailed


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

    def select(self, requests: Requests) -> Requests:
        return requests.take(np.flatnonzero(self.holds(requests.user_ids.to_pylist())))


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
    schedule: Schedule | None = None  # of refreshes. With one, workers count evidence themselves
    answers_file: str | None = None  # the tables of the model's one-item answers

    def share(self, users: int) -> float:
        """About how many of the dataset's `users` are scored, as a fraction."""
        labelled = KeyLabels.open(self.key_labels).users / users if self.key_labels else 1
        return min(labelled, self.sample.limit if self.sample else 1)


@dataclass(frozen=True)
class Pass:
    """One policy over all requests, under one seen-item rule."""

    policy: Policy
    keep_seen: bool
    name: str | None = None  # needed if the policy's text does not tell it from the other passes
    model: str | None = None  # in place of the inputs' own
    schedule: Schedule | None = None  # in place of the inputs' own
    is_nightly: bool = False  # with each history as it was at the latest refresh
    is_detailed: bool = False  # also keep its top-10 lists, and time single requests
    is_published: bool = True  # whether it gets a row of metrics, and its ranks are kept

    @property
    def key(self) -> Key:
        return self.name or self.policy


@dataclass(frozen=True)
class Evaluation:
    """Rank every target in each pass, with each seed."""

    inputs: Inputs
    split: Split
    passes: list[Pass]
    seeds: tuple[int, ...]
    similarity: bool = False
    precision: Precision = "fp32"
    cutoffs: tuple[int, ...] = ()  # the Ks of the metrics, beside the usual ones

    @property
    def policies(self) -> list[Policy]:
        return [one.policy for one in self.passes]


@dataclass(frozen=True)
class EvaluationJob:
    worker: ClassVar[str] = "tta4sr.evaluation.evaluator:Evaluator"

    evaluation: Evaluation
    ranks: str  # the folder for each shard's published ranks
    tallies: str  # the folder for what `Results` reads. A shard's .json comes last, to mark it done
