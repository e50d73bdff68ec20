"""A training run as its workers and its driver both see it: where it reads and writes."""

from dataclasses import asdict, dataclass, field
from typing import Self

from tta4sr import storage
from tta4sr.training.curve import Point
from tta4sr.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    dataset: str
    recipe: Recipe
    work: str  # outlives a failure; every worker must see it
    out: str  # receives the MODEL's files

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
    def read(cls, job: Job) -> Self:
        if not storage.exists(job.status):
            return cls()
        fields = storage.read_json(job.status)
        return cls([Point(**point) for point in fields.pop("curve")], **fields)

    def write(self, job: Job) -> None:
        storage.write_json(job.status, asdict(self))
