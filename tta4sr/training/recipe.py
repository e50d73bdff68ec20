"""Every choice that decides what a training run learns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

LossName = Literal["ce", "sampled", "bce"]
AugmentName = Literal["none", "windows", "cmr", "cmrsi", "cl4srec"]
HistoryName = Literal["all", "latest"]
CONTRAST_VERSION = 2  # of `cl4srec`'s objective. `reproduce` reuses no model of another
SIZES = ("width", "window", "depth", "dropout")


@dataclass(frozen=True)
class Recipe:
    """The options of `tta4sr train`. Its --help describes each."""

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
