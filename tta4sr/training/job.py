"""What the process that starts a training run shares with its workers: the recipe, the job, and
the learning curve so far. It needs no torch."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple, Self

from tta4sr import storage
from tta4sr.backbones.card import CURVE, ModelCard
from tta4sr.core import plugins
from tta4sr.data.dataset import Dataset, Through
from tta4sr.data.schedule import Schedule
from tta4sr.evaluation.indexing import TableTask
from tta4sr.policy.text import Policy

LossName = Literal["ce", "sampled", "bce"]
AugmentName = Literal["none", "windows", "cmr", "cmrsi", "cl4srec"]
HistoryName = Literal["all", "latest"]
CONTRAST_VERSION = 2  # of `cl4srec`'s objective. `reproduce` reuses no model of another
SIZES = ("width", "window", "depth", "dropout")
CHECKPOINT = "checkpoint.safetensors"


@dataclass(frozen=True)
class Recipe:
    """Every choice that decides what a run learns. `tta4sr train --help` describes each."""

    backbone: str = "sasrec"
    sizes: dict[str, Any] = field(default_factory=dict)  # replace the backbone's own defaults
    loss: LossName = "ce"
    negatives: int = 2048
    augment: AugmentName = "none"
    augment_ratio: float = 0.3
    augment_length: int = 5
    history: HistoryName = "all"
    learning_rate: float = 0.003
    batch_size: int | None = None
    average: float = 2.0
    epochs: int = 200
    patience: int = 5
    validate_every: int = 1
    keep_seen: bool | None = False  # for None, `run_training` chooses from the dataset
    seed: int = 0

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Self:
        """From the command's flags. A size such as `width` is None for the backbone's default."""
        sizes = {name: flags[name] for name in SIZES if flags[name] is not None}
        return cls(**{f.name: flags[f.name] for f in fields(cls) if f.name in flags}, sizes=sizes)

    def as_flags(self) -> dict[str, Any]:
        flags = asdict(self)
        sizes = flags.pop("sizes")
        return flags | sizes


@dataclass(frozen=True)
class Point:
    """One epoch of the learning curve."""

    epoch: int  # from 1
    loss: float
    ndcg_at_10: float | None  # on validation; None for an epoch that was not validated
    seconds: float


def best(curve: list[Point]) -> Point | None:
    """The earliest of the epochs with the highest validation figure."""
    validated = [point for point in curve if point.ndcg_at_10 is not None]
    return max(validated, key=lambda point: point.ndcg_at_10 or 0, default=None)


def last_epoch(curve: list[Point], recipe: Recipe) -> int:
    """Where the run ends, unless validation improves before that."""
    every, best_point = recipe.validate_every, best(curve)
    if not recipe.patience:
        return recipe.epochs
    wait = -(-recipe.patience // every) * every
    return min(recipe.epochs, (best_point.epoch if best_point else every) + wait)


def write_curve(model: str, curve: list[Point]) -> None:
    storage.write_json(storage.join(model, CURVE), {"epochs": list(map(asdict, curve))})


def read_curve(model: str) -> list[Point]:
    return [Point(**point) for point in storage.read_json(storage.join(model, CURVE))["epochs"]]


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


class Adaptation(NamedTuple):
    """A working copy of a model, as of the latest refresh up to `until`."""

    scope: str
    seed: int
    schedule: Schedule
    until: int


@dataclass(frozen=True)
class AdaptTask(TableTask):
    """Follows a dataset's log once, and stores each refresh's update for all workers to replay."""

    dataset: str
    asked: Adaptation
    runs_model = True

    def is_needed_by(self, policy: Policy) -> bool:
        return self.asked.scope in policy.scopes

    def __call__(self, device: Callable[[], Any]) -> None:
        card, log = ModelCard.open(self.model), Dataset.open(self.dataset).whole_log
        adapter = plugins.load("tta4sr.training.adaptation:Adapter")  # which imports torch
        adapter(card, log, self.asked, device()).write(self.out, f"{self.out}-updates")
