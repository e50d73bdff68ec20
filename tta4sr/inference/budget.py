"""The sizes that bound memory, whatever the number of users, views and items."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch


@dataclass(frozen=True)
class Budget:
    users: int = 4096  # per batch
    events: int = 2**20  # users x views x history length per batch
    tokens: int = 8192  # per call of the encoder
    tile_users: int = 64
    tile_items: int = 16_384

    @classmethod
    def for_device(cls, device: torch.device) -> Self:
        if device.type == "cpu":
            return cls()
        return cls(users=2**15, events=2**23, tokens=2**18, tile_users=2048, tile_items=2**16)

    def batches(self, lengths: np.ndarray, copies: int) -> Iterator[np.ndarray]:
        """Rows of the non-empty histories, batched by length so that little is padding."""
        order = lengths.argsort(kind="stable")[np.count_nonzero(lengths == 0) :]
        while len(order):
            # A view also costs a hidden state, which weighs about as much as eight events.
            costs = (lengths[order[: self.users]] + 8) * copies
            padded = costs * np.arange(1, len(costs) + 1)
            # A few long histories get a batch of their own, rather than widen everyone's.
            room = np.minimum(self.events, 1.25 * costs.cumsum() + self.events / 64)
            size = max(1, int(np.logical_and.accumulate(padded <= room).sum()))
            yield order[:size]
            order = order[size:]
