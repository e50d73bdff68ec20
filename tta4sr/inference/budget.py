"""The sizes that bound memory, whatever the number of users, views and items."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
import torch

# Rough costs with their temporaries.
_BYTES_PER_EVENT, _BYTES_PER_TOKEN, _BYTES_PER_SCORE = 128, 8192, 16


@dataclass(frozen=True)
class Budget:
    users: int = 4096  # per batch
    events: int = 2**20  # users x views x history length per batch
    tokens: int = 8192  # per call of the encoder
    tile_users: int = 96  # the kernel for products takes six at a time
    tile_items: int = 16_384

    @classmethod
    def for_device(cls, device: torch.device) -> Self:
        if device.type == "cpu":
            return cls()
        return cls.for_memory(torch.cuda.mem_get_info(device)[0])

    @classmethod
    def for_memory(cls, free_bytes: int) -> Self:
        """For a GPU: views, the encoder and a tile each get up to a quarter of what is free.

        The caps are sizes that already keep a large GPU busy.
        """
        quarter = max(free_bytes // 4, _BYTES_PER_TOKEN)
        events = min(quarter // _BYTES_PER_EVENT, 2**24)
        tokens = min(quarter // _BYTES_PER_TOKEN, 2**19)
        scores = min(quarter // _BYTES_PER_SCORE, 2**28)
        tile_items = min(2**17, scores)
        return cls(2**15, events, tokens, max(2, scores // tile_items), tile_items)

    def halved(self) -> Self | None:
        """None if nothing is left to halve."""
        smaller = type(self)(*(max(size // 2, min(size, 2)) for size in astuple(self)))
        return None if smaller == self else smaller

    def batches(self, lengths: np.ndarray, copies: int, rows: np.ndarray) -> Iterator[np.ndarray]:
        """These `rows` of the histories, batched by length so that little is padding."""
        order = rows[lengths[rows].argsort(kind="stable")]
        while len(order):
            # A view also costs a hidden state, which weighs about as much as eight events.
            costs = (lengths[order[: self.users]] + 8) * copies
            padded = costs * np.arange(1, len(costs) + 1)
            # A few long histories get a batch of their own, rather than widen everyone's.
            room = np.minimum(self.events, 1.25 * costs.cumsum() + self.events / 64)
            size = max(1, int(np.logical_and.accumulate(padded <= room).sum()))
            yield order[:size]
            order = order[size:]
