"""A training run as its workers and its driver both see it: where it reads and writes."""

from dataclasses import asdict, dataclass, field
from typing import ClassVar, Self

from tta4sr import storage
from tta4sr.training.curve import Point
from tta4sr.training.recipe import Recipe


@dataclass(frozen=True)
class TrainingJob:
    worker: ClassVar[str] = "tta4sr.training.worker:run"

    dataset: str
    recipe: Recipe
    work: str  # outlives a failure; every worker must see it
    out: str  # receives the MODEL's files
    fingerprint: str | None = None  # of the dataset that the checkpoint belongs to

    @property
    def checkpoint(self) -> str:
        return storage.join(self.work, "checkpoint.safetensors")

    @property
    def status(self) -> str:
        return storage.join(self.work, "status.json")


@dataclass(frozen=True)
class Status:
    """What the first worker tells the driver."""

    curve: list[Point] = field(default_factory=list)
    share: float = 0.0  # of the epoch after those in `curve`
    seconds: float = 0.0  # spent on that share

    @classmethod
    def read(cls, job: TrainingJob) -> Self:
        if not storage.exists(job.status):
            return cls()
        fields = storage.read_json(job.status)
        return cls([Point(**point) for point in fields.pop("curve")], **fields)

    def write(self, job: TrainingJob) -> None:
        storage.write_json(job.status, asdict(self))
