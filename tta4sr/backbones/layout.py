"""Sequences packed end to end without padding, shortest first."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tta4sr.sequences import BLANK

SHARED_STEPS = 3  # longer prefixes are rarely equal
MANY = 64  # sequences


@dataclass(frozen=True)
class Layout:
    """How a [tokens, ...] tensor splits into sequences.

    The lengths live on the host, so walking the groups never waits for the device.
    """

    lengths: np.ndarray  # ascending, each at least 1
    device: torch.device
    items: Tensor | None = None  # each token's item, if equal items have equal embeddings

    @classmethod
    def uniform(cls, count: int, length: int, device: torch.device) -> Self:
        return cls(np.full(count, length), device)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def groups(self) -> list[tuple[int, int]]:
        """(count, length) of each run of equally long sequences."""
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

    def positions(self, window: int, left_padded: bool) -> Tensor:
        """Each token's column, had its sequence been padded to `window`."""
        origins = self.ends - (window if left_padded else self.lengths)
        return self.to_device(np.arange(self.ends[-1]) - origins.repeat(self.lengths))

    @cached_property
    def prefixes(self) -> tuple[Tensor, Tensor] | None:
        """A user's views often begin alike. Gives one token for each distinct prefix, and each
        token's number among those; or None where looking would not pay."""
        if self.items is None or not self.items.is_cpu or len(self) < MANY:
            return None
        items, starts = self.items.numpy() - BLANK, self.ends - self.lengths
        every = np.arange(len(items))
        first, nodes = every.copy(), self.lengths.astype(np.int64)
        for step in range(SHARED_STEPS):
            at = starts[self.lengths > step] + step
            keys = (nodes[len(nodes) - len(at) :] << 32) + items[at]
            _, where, nodes = np.unique(keys, return_index=True, return_inverse=True)
            first[at] = at[where][nodes]
        is_first = first == every
        return torch.from_numpy(every[is_first]), torch.from_numpy((is_first.cumsum() - 1)[first])

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)
