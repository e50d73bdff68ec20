"""Where each sequence lies in a tensor that holds many end to end, shortest first, and how to pad
them for a backbone whose output depends on the padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

# Tokens per padded chunk. Padding a whole batch could take `window` times its memory, and a small
# chunk stays in the CPU's cache.
_CPU_TOKENS = 3200
_ACCELERATOR_TOKENS = 2**17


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


def padded_chunks(
    tokens: Tensor, layout: Layout, pad: Tensor, window: int, left: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield [sequences, window, width] rows in order, with the column of each one's last item."""
    columns = layout.positions(window, left)
    sources = torch.full((len(layout), window), len(tokens), device=tokens.device)
    sources[layout.owners, columns] = torch.arange(len(tokens), device=tokens.device)
    vectors = torch.cat([tokens, pad[None]])
    step = max(1, (_CPU_TOKENS if tokens.is_cpu else _ACCELERATOR_TOKENS) // window)
    for chunk, last in zip(sources.split(step), columns[layout.last].split(step), strict=True):
        yield vectors.index_select(0, chunk.flatten()).unflatten(0, chunk.shape), last
