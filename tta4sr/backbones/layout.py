"""Where each sequence lies in a tensor that holds many end to end, shortest first."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """How a [tokens, ...] tensor splits into sequences.

    The lengths live on the host, so walking the groups never waits for the device.
    """

    lengths: np.ndarray  # ascending, each at least 1
    device: torch.device

    @classmethod
    def uniform(cls, count: int, length: int, device: torch.device) -> Self:
        return cls(np.full(count, length), device)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def groups(self) -> list[tuple[int, int]]:
        """(count, length) of each group of equally long sequences."""
        counts = np.bincount(self.lengths).tolist()
        return [(count, length) for length, count in enumerate(counts) if count]

    def split(self, tokens: Tensor) -> list[Tensor]:
        """One [count, length, ...] view of `tokens` per group."""
        pieces = tokens.split([count * length for count, length in self.groups])
        return [piece.unflatten(0, shape) for piece, shape in zip(pieces, self.groups, strict=True)]

    @cached_property
    def ends(self) -> np.ndarray:
        return self.lengths.cumsum()

    @cached_property
    def last(self) -> Tensor:
        """The index of each sequence's last token."""
        return self.to_device(self.ends - 1)

    @cached_property
    def owners(self) -> Tensor:
        """The sequence that each token belongs to."""
        return self.to_device(np.arange(len(self)).repeat(self.lengths))

    @cached_property
    def steps(self) -> np.ndarray:
        """How many tokens of its sequence come before each token."""
        return np.arange(self.ends[-1]) - (self.ends - self.lengths).repeat(self.lengths)

    def positions(self, window: int, left_padded: bool) -> Tensor:
        """Each token's column, had its sequence been padded to `window`."""
        padding = (window - self.lengths).repeat(self.lengths) if left_padded else 0
        return self.to_device(self.steps + padding)

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)
