"""What the driver tells its workers. Plain data that needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.augment.policy import Policy
from tta4sr.data.dataset import Dataset, Split
from tta4sr.hashing import draws
from tta4sr.inference.rules import NamedRules
from tta4sr.inference.stored_keys import StoredKeys
from tta4sr.inference.stored_policy import StoredPolicy

Precision = Literal["fp32", "bf16"]

RECOMMENDATIONS = pa.schema(
    {
        "user_id": pa.string(),
        "rank": pa.int32(),
        "item_id": pa.string(),
        "score": pa.float32(),
        "fallback": pa.bool_(),
    }
)

# Rough costs on one core, in seconds. They only size shards, and never change a result.
_PER_TOKEN = 2e-6
_PER_SCORE = 3e-9
_PER_SHARD = 4.0
_FEWEST_USERS = 64
_MOST_USERS = 2048
_CORES_PER_GPU = 16  # a cautious guess, with which a shard still fills a GPU's batch


@dataclass(frozen=True)
class Shard:
    number: int
    start: int
    stop: int

    @property
    def users(self) -> int:
        return self.stop - self.start

    def file(self, folder: str, suffix: str) -> str:
        return storage.join(folder, f"part-{self.number:05d}{suffix}")


def plan_shards(
    users: int,
    passes: Sequence[Policy],
    mean_length: float,
    items: int,
    share: float = 1,
    on_gpus: bool = False,
) -> list[Shard]:
    """Equal ranges of users, each a few seconds of work whatever the number of actors.

    `share` of the users are in the sample.
    """
    tokens = sum(part.copies for policy in passes for part in policy.views) * min(mean_length, 50)
    seconds_per_user = tokens * _PER_TOKEN + len(passes) * items * _PER_SCORE
    size = min(max(int(_PER_SHARD / seconds_per_user), _FEWEST_USERS), _MOST_USERS)
    count = math.ceil(users * share / (size * _CORES_PER_GPU if on_gpus else size))
    if count > 2:  # so that two or four actors end together
        count += -count % 4
    return [Shard(n, users * n // count, users * (n + 1) // count) for n in range(count)]


@dataclass(frozen=True)
class Sample:
    """The users whose id draws at most `limit`."""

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


@dataclass(frozen=True)
class Setting:
    """What is scored, under which rules."""

    dataset: str
    model: str
    rules: NamedRules
    evidence: str | None = None  # the file of the evidence index, if a policy needs one
    batch_size: int | None = None
    sample: Sample | None = None
    keys: str | None = None  # a KEYS folder; only the users that it has labels for are scored

    def share(self, users: int) -> float:
        """About how many of the dataset's `users` are scored, as a fraction."""
        labelled = StoredKeys.open(self.keys).users / users if self.keys else 1
        return min(labelled, self.sample.limit if self.sample else 1)


@dataclass(frozen=True)
class EvaluationJob:
    setting: Setting
    split: Split
    policies: tuple[Policy, ...]
    seeds: tuple[int, ...]
    similarity: bool
    ranks: str  # the folder for each shard's ranks
    tallies: str  # the folder for each shard's counts and times, written last to mark it done
    detailed: tuple[Policy, ...] = ()  # also count which items these policies show
    precision: Precision = "fp32"


@dataclass(frozen=True)
class RecommendationJob:
    model: str
    stored: StoredPolicy
    top: int
    batch_size: int | None
    histories: str  # a folder with one file per shard
    parts: str
