"""What the driver tells the workers that select key interactions. Needs no torch."""

import math
from dataclasses import dataclass

from tta4sr.data.dataset import Split
from tta4sr.inference.jobs import Sample, Shard


@dataclass(frozen=True)
class KeysJob:
    dataset: str
    split: Split
    sample: Sample | None
    shards: str  # the folder for each shard's labels, and its counts, written last to mark it done


@dataclass(frozen=True)
class InfluenceJob(KeysJob):
    model: str


@dataclass(frozen=True)
class Llm:
    """It holds no API key: each worker reads that from its own environment."""

    name: str
    endpoint: str | None = None  # None for a local model
    title_length: int = 100
    max_tokens: int | None = None
    timeout: float = 60
    retries: int = 3
    concurrency: int = 4


@dataclass(frozen=True)
class LlmJob(KeysJob):
    llm: Llm
    earlier_answers: str  # the file of a finished run, which need not exist
    new_answers: str  # a folder


def equal_shards(users: int, sample: Sample | None, size: int) -> list[Shard]:
    """Ranges of users that hold about `size` of the sample each."""
    count = max(1, math.ceil(users * (sample.limit if sample else 1) / size))
    return [Shard(n, users * n // count, users * (n + 1) // count) for n in range(count)]
