"""The jobs that `tta4sr keys` sends to the workers that label key interactions."""

from dataclasses import dataclass
from typing import ClassVar

from tta4sr.data.requests import Split
from tta4sr.evaluation.evaluation import Sample


@dataclass(frozen=True)
class LabellingJob:
    worker: ClassVar[str]

    dataset: str
    split: Split
    sample: Sample | None
    shards: str  # the folder that gets each shard's labels and counts


@dataclass(frozen=True)
class InfluenceJob(LabellingJob):
    worker = "tta4sr.paper.key_interactions.influence:InfluenceLabeller"

    model: str


@dataclass(frozen=True)
class Llm:
    """Which language model to ask, and how. Workers read the API key from their environment."""

    name: str
    endpoint: str | None = None  # None for a local model
    title_length: int = 100
    max_tokens: int | None = None
    timeout: float = 60
    retries: int = 3
    concurrency: int = 4


@dataclass(frozen=True)
class LlmJob(LabellingJob):
    worker = "tta4sr.paper.key_interactions.llm:LlmLabeller"

    llm: Llm
    earlier_answers: str  # the cached answers of an earlier run; the file need not exist
    new_answers: str  # the folder that gets a file per new answer
