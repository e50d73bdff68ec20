"""What the backbones' kernel forms share: weights widened with zeros to whole vectors."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from tta4sr.kernels.prefixes import Tree
from tta4sr.kernels.products import aligned, multiply, pack
from tta4sr.kernels.vectors import LANES

Embed = Callable[[ndarray], ndarray]  # places in the views' items -> new rows, `widened`


class TreeEncoder(Protocol):
    """A copy of a causal backbone's weights, which encodes with the kernels."""

    padded_to: int  # the window, if views are padded on the left, or else 0

    def __call__(self, tree: Tree, items: ndarray, embed: Embed) -> ndarray:
        """The states of the tree's finals, perhaps widened. Equal `items` embed alike."""


def whole_vectors(size: int) -> int:
    return -(-size // LANES) * LANES


def widened(values: Tensor, groups: int = 1) -> Tensor:
    """Split the last axis into equal `groups`, and fill each up to whole vectors."""
    split = values.unflatten(-1, (groups, -1))
    return F.pad(split, (0, -split.shape[-1] % LANES)).flatten(-2)


def as_rows(values: Tensor) -> ndarray:
    """A widened copy with two axes."""
    given = np.atleast_2d(widened(values).detach().numpy())
    rows = aligned(*given.shape)
    rows[:] = given
    return rows


class Linear:
    """`weight` is [inputs, outputs]. Rows may be wider than its inputs, and come out widened."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.panels = pack(widened(weight).detach().numpy().T)
        self.bias = as_rows(weight.new_zeros(weight.shape[1]) if bias is None else bias)

    def __call__(self, rows: ndarray) -> ndarray:
        out = aligned(len(rows), self.bias.shape[1])
        multiply(rows, self.panels, self.bias, out, 0)
        return out
