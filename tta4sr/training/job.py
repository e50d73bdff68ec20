"""What the process that starts a training run shares with its workers: the job and its status."""

from dataclasses import asdict, dataclass, field
from typing import ClassVar, Self

from tta4sr import storage
from tta4sr.data.dataset import Through
from tta4sr.training.curve import Point
from tta4sr.training.recipe import Recipe

CHECKPOINT = "checkpoint.safetensors"


@dataclass(frozen=True)
class TrainingJob:
    worker: ClassVar[str] = "tta4sr.training.worker:run"  # the function that each worker calls

    dataset: str
    recipe: Recipe
    work: str  # a folder for the checkpoint, which every worker must be able to reach
    out: str  # the folder for the trained model
    fingerprint: str | None = None  # of the dataset that the checkpoint belongs to
    through: Through = "training"

    @property
    def checkpoint(self) -> str:
        return storage.join(self.work, CHECKPOINT)

    @property
    def status(self) -> str:
        return storage.join(self.work, "status.json")


@dataclass(frozen=True)
class Status:
    """The run's progress, which the first worker writes for the starting process to show."""

    curve: list[Point] = field(default_factory=list)
    share: float = 0.0  # how much of the current epoch is done
    seconds: float = 0.0  # spent on the current epoch

    @classmethod
    def read(cls, job: TrainingJob) -> Self:
        if not storage.exists(job.status):
            return cls()
        fields = storage.read_json(job.status)
        return cls([Point(**point) for point in fields.pop("curve")], **fields)

    def write(self, job: TrainingJob) -> None:
        storage.write_json(job.status, asdict(self))
