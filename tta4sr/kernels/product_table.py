"""Item vectors, laid out for products with users' vectors."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr import kernels
from tta4sr.kernels.threads import spread

_MOST_COPIED = 2**24  # numbers. A larger table is used as it is, which is slower
_FEWEST_SHARED = 24  # rows that are worth a thread
# Thinner products are padded to this size. BLAS would round them differently from column to column,
# and items with equal weights would no longer tie.
_FEWEST_ROWS, _FEWEST_COLUMNS = 4, 16


class ProductTable:
    def __init__(self, rows: Tensor) -> None:
        self.rows = rows.detach().contiguous()  # [items, width]

    def multiply(self, vectors: Tensor, tile: Tensor, start: int, base: Tensor | None) -> None:
        """tile = base + vectors x the items from `start`. `base` is one row, or the tile itself."""
        if self.panels is not None:
            return self._with_kernel(vectors, tile, start, base)
        (height, width), right = tile.shape, self._columns[:, start : start + tile.shape[1]]
        if height >= _FEWEST_ROWS and width >= _FEWEST_COLUMNS:
            tile.addmm_(vectors, right, beta=int(base is tile))
        else:
            left = F.pad(vectors, (0, 0, 0, max(0, _FEWEST_ROWS - height)))
            if width < _FEWEST_COLUMNS:
                right = F.pad(right, (0, _FEWEST_COLUMNS - width))
            (tile.add_ if base is tile else tile.copy_)((left @ right)[:height, :width])
        if base is not None and base is not tile:
            tile += base
        return None

    def as_left_side(self, vectors: Tensor) -> np.ndarray:
        """The vectors as the kernels take them, which check no bounds."""
        assert vectors.shape[1] == self.rows.shape[1]
        return np.ascontiguousarray(vectors.float().numpy())

    def _with_kernel(self, vectors: Tensor, tile: Tensor, start: int, base: Tensor | None) -> None:
        from tta4sr.kernels.products import multiply

        left, out = self.as_left_side(vectors), tile.numpy()
        row = np.zeros(out.shape[1], np.float32) if base is None else base.numpy()

        def fill(bounds: tuple[int, int]) -> None:
            rows = slice(*bounds)
            own = out[rows] if base is tile else np.ascontiguousarray(row, np.float32)[None]
            multiply(left[rows], self.panels, own, out[rows], start)

        shares = max(1, min(torch.get_num_threads(), len(out) // _FEWEST_SHARED))
        spread(fill, list(pairwise(len(out) * n // shares for n in range(shares + 1))))

    @cached_property
    def panels(self) -> np.ndarray | None:
        """The kernels' layout, if they are to be used."""
        if not kernels.suit(self.rows) or self.rows.numel() > _MOST_COPIED:
            return None
        from tta4sr.kernels.products import pack

        return pack(self.rows.numpy())

    @cached_property
    def _columns(self) -> Tensor:
        return self.rows.T.contiguous() if self.rows.numel() <= _MOST_COPIED else self.rows.T
