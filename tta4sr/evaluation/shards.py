"""Cuts the users into shards: the units of work that are spread, retried and resumed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from tta4sr import storage
from tta4sr.policy.text import Policy

# Rough costs on one core, in seconds. They only size shards, and never change a result.
_PER_TOKEN = 1e-6
_PER_SCORE = 1.5e-9
_PER_SHARD = 4.0
_FEWEST_USERS = 64
_MOST_USERS = 2048
_CORES_PER_GPU = 16  # a cautious guess, with which a shard still fills a GPU's batch


@dataclass(frozen=True)
class Shard:
    """Users start..stop, or those requests if that is the unit of the dataset's protocol."""

    number: int
    start: int
    stop: int

    @property
    def users(self) -> int:
        return self.stop - self.start

    def file(self, folder: str, suffix: str) -> str:
        return storage.join(folder, f"part-{self.number:05d}{suffix}")


class Job(Protocol):
    """Plain data. `worker(job, device)` is built once per process, then called per shard."""

    worker: ClassVar[str]  # an import path, so that the driver never imports torch


def equal_shards(users: int, count: int, gpu_workers: int = 0) -> list[Shard]:
    """`count` shards, or as many more as give every GPU the same number."""
    if gpu_workers > 1:  # a worker claims two shards at once, which must not leave another none
        count = min(users, gpu_workers * max(2, math.ceil(count / gpu_workers)))
    return [Shard(n, users * n // count, users * (n + 1) // count) for n in range(count)]


def plan_shards(
    users: int,
    passes: Sequence[Policy],
    mean_length: float,
    items: int,
    share: float = 1,
    gpu_workers: int = 0,
) -> list[Shard]:
    """Equal ranges of users, each at most a few seconds of work.

    `share` of the users are in the sample.
    """
    tokens = sum(part.copies for policy in passes for part in policy.operators) * min(
        mean_length, 50
    )
    seconds_per_user = tokens * _PER_TOKEN + len(passes) * items * _PER_SCORE
    size = min(max(int(_PER_SHARD / seconds_per_user), _FEWEST_USERS), _MOST_USERS)
    count = math.ceil(users * share / (size * _CORES_PER_GPU if gpu_workers else size))
    if count > 2:  # so that two or four actors end together
        count += -count % 4
    return equal_shards(users, count, gpu_workers)
