"""Matrix products, against a right side that is laid out once, and a linear layer of them.

Every entry is summed in the same order, wherever it lies and whatever the number of rows. So equal
items tie exactly, and a row's result does not depend on the other rows.
"""

from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from tta4sr.kernels.compiling import LANES, PANEL, helper, kernel
from tta4sr.kernels.vectors import (
    filled,
    filled_panel,
    load,
    load_edge,
    load_panel,
    load_within,
    multiply_add,
    prefetch,
    store,
    store_edge,
    zipped,
)

_CACHE_LINE = 64  # bytes
_AHEAD = 1024  # numbers
_WIDE = 1024  # columns, beyond which a product is taken to be larger than the cache


def pack(weight: ndarray) -> ndarray:
    """[outputs, inputs] -> [panels, inputs, PANEL], with zeros after the last output."""
    return pack_rows(np.ascontiguousarray(weight, np.float32), np.arange(len(weight)))


@kernel
def pack_rows(table: ndarray, rows: ndarray) -> ndarray:
    """`pack` of these rows of a table."""
    count, inputs = -(-len(rows) // PANEL), table.shape[1]
    packed, square = aligned(count * inputs, PANEL), aligned(2 * LANES, LANES)
    for first in range(0, count * PANEL, LANES):
        for at in range(0, inputs, LANES):
            for lane in range(LANES):
                store(square, lane, 0, filled(0))
                if first + lane < len(rows):
                    prefetch(table, rows[min(first + lane + LANES, len(rows) - 1)], at)
                    store(square, lane, 0, load_within(table, rows[first + lane], at))
            for given in (0, LANES, 0, LANES):  # zipping its halves four times transposes it
                for half in range(LANES // 2):
                    upper = load(square, given + half, 0)
                    lower = load(square, given + half + LANES // 2, 0)
                    store(square, LANES - given + 2 * half, 0, zipped(upper, lower))
            for k in range(min(LANES, inputs - at)):
                store(packed, first // PANEL * inputs + at + k, first % PANEL, load(square, k, 0))
    return packed.reshape(count, inputs, PANEL)


@kernel
def aligned(rows: int, columns: int) -> ndarray:
    """An empty matrix that starts on a cache line. A vector that straddles two loads slowly."""
    room = np.empty(rows * columns + _CACHE_LINE // 4, np.float32)
    skipped = -np.int64(room.ctypes.data) % _CACHE_LINE // 4
    return room[skipped : skipped + rows * columns].reshape((rows, columns))


@kernel
def multiply(left: ndarray, panels: ndarray, base: ndarray, out: ndarray, start: int) -> None:
    """out = base + left x the packed matrix's columns from `start`.

    `base` is as wide as `out`. It has one row for all, or one for each, and may be `out` itself.
    """
    rows, depth, last = len(out), panels.shape[1], len(out) - 1
    is_wide, share = out.shape[1] > _WIDE, min(depth * PANEL // max(rows, 1), 8 * LANES)
    for number in range(start // PANEL, (start + out.shape[1] + PANEL - 1) // PANEL):
        panel, column, row = panels[number], number * PANEL - start, 0
        while rows - row > 1:  # six rows share each load; past the end, the last row stands in
            r1, r2, r3 = row + 1, min(row + 2, last), min(row + 3, last)
            r4, r5 = min(row + 4, last), min(row + 5, last)
            s0 = s1 = s2 = s3 = s4 = s5 = filled_panel(0)
            if is_wide:  # the CPU cannot foresee so many rows, nor fetch a panel in one pass
                for ahead in range(6):
                    for at in range(0, PANEL, LANES):
                        prefetch(out, row + ahead, column + PANEL + at)
                for at in range(row * share, (row + 6) * share, LANES):
                    prefetch(panel, depth, at)
            for k in range(np.uint64(depth)):
                weights = load_panel(panel, k, 0)
                s0 = multiply_add(left[row, k], weights, s0)
                s1 = multiply_add(left[r1, k], weights, s1)
                s2 = multiply_add(left[r2, k], weights, s2)
                s3 = multiply_add(left[r3, k], weights, s3)
                s4 = multiply_add(left[r4, k], weights, s4)
                s5 = multiply_add(left[r5, k], weights, s5)
            _write(s0, base, out, row, column)
            _write(s1, base, out, row + 1, column)
            _write(s2, base, out, row + 2, column)
            _write(s3, base, out, row + 3, column)
            _write(s4, base, out, row + 4, column)
            _write(s5, base, out, row + 5, column)
            row += 6
        if row == last:
            s0 = filled_panel(0)
            for k in range(np.uint64(depth)):
                for at in range(0, PANEL, LANES):  # one row only waits for memory
                    prefetch(panel, k, _AHEAD + at)
                s0 = multiply_add(left[row, k], load_panel(panel, k, 0), s0)
            _write(s0, base, out, row, column)


@helper
def _write(sums: Any, base: ndarray, out: ndarray, row: int, column: int) -> None:
    if row < len(out):
        own = min(row, len(base) - 1)
        if 0 <= column <= out.shape[1] - PANEL:
            store(out, row, column, sums + load_panel(base, own, column))
        else:
            store_edge(out, row, column, sums + load_edge(base, own, column))


def widened(values: Tensor, groups: int = 1) -> Tensor:
    """Split the last axis into equal `groups`, and fill each with zeros to whole vectors."""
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
