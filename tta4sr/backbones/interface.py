"""What an opaque model takes and gives. Such a model shows no embeddings, only scores."""

from dataclasses import dataclass
from typing import Literal

ONNX = "onnx"  # the `backbone` of a model that is an ONNX graph
Padding = Literal["left", "right", "none"]


class ScoresOnly:
    """Add this base to a torch module whose `forward` turns [batch, length] item numbers into
    scores. A model folder may come from anywhere, so it can name only classes that are marked."""


@dataclass(frozen=True)
class Interface:
    """The model has a number for each item, and for its special tokens. An item's number is both
    its input value and its output column."""

    window: int
    padding: Padding
    pads: list[int]  # the first pads a history, and any others are merely unused
    mask: int | None = None
    gives_probabilities: bool = False  # and not logits
    mask_marks_padding: bool = False  # in a mask input, and not the items
    one_at_a_time: bool = False  # because the histories of a batch affect each other

    @property
    def specials(self) -> list[int]:
        return self.pads + ([] if self.mask is None else [self.mask])
