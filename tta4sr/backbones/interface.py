"""How an opaque model is spoken to. Such a model takes a history and only gives scores."""

from dataclasses import dataclass
from typing import Literal

ONNX = "onnx"  # the `backbone` of a model that is an ONNX graph
Padding = Literal["left", "right", "none"]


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

    @property
    def specials(self) -> list[int]:
        return self.pads + ([] if self.mask is None else [self.mask])
