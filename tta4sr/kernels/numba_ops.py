"""The steps of scoring and ranking as compiled loops. `torch_ops` says what each computes.

The kernels check no bounds, and take contiguous arrays of float32 and int64.
"""

from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tta4sr.core.sequences import PAD
from tta4sr.kernels import fitting, products, sparse
from tta4sr.kernels.compiling import LANES, kernel, spread
from tta4sr.kernels.torch_ops import MOST_COPIED, Multiply, Ops
from tta4sr.kernels.vectors import load, reaches

_FEWEST_SHARED = 24  # rows of a product that are worth a thread
_NO_FLOORS = np.empty(0, np.float32)


class NumbaOps(Ops):
    is_compiled = True

    def multiplier(self, table: Tensor) -> Multiply:
        if table.dtype != torch.float32:
            return super().multiplier(table)
        whole = products.pack(table.numpy()) if table.numel() <= MOST_COPIED else None

        def multiply(vectors: Tensor, tile: Tensor, start: int, base: Tensor) -> None:
            assert vectors.shape[1] == table.shape[1]
            panels = whole
            if panels is None:  # BLAS would round otherwise than a pruned list's products
                panels, start = products.pack(table[start : start + tile.shape[1]].numpy()), 0
            left, out = _floats(vectors), tile.numpy()

            def fill(rows: slice) -> None:
                own = out[rows] if base is tile else _floats(base)[None]
                products.multiply(left[rows], panels, own, out[rows], start)

            if (threads := min(torch.get_num_threads(), len(out) // _FEWEST_SHARED)) > 1:
                cuts = (len(out) * n // threads for n in range(threads + 1))
                spread(fill, [slice(*bounds) for bounds in pairwise(cuts)])
            else:
                fill(slice(None))

        return multiply

    def add_products_at(self, vectors: Tensor, table: Tensor, items: Tensor, out: Tensor) -> None:
        assert vectors.shape[1] == table.shape[1]
        fitting.add_products_at(_floats(vectors), _floats(table), items.numpy(), out.numpy())

    def weigh_latest(
        self, histories: Tensor, count: int, decay: float, sums_to_one: bool, floors: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        logs = _NO_FLOORS if floors is None else floors.numpy()
        given = np.ascontiguousarray(histories.numpy())
        items, weights = _weigh_latest(given, count, float(decay), sums_to_one, logs)
        return torch.from_numpy(items), torch.from_numpy(weights)

    def sum_rows(self, table: Tensor, items: Tensor, weights: Tensor, is_unit: bool) -> Tensor:
        return torch.from_numpy(_sum_rows(table.numpy(), items.numpy(), weights.numpy(), is_unit))

    def add_votes(
        self,
        tile: Tensor,
        start: int,
        weight: float,
        voters: Tensor,
        shares: Tensor,
        neighbours: Tensor,
        strengths: Tensor,
        shape: int,
    ) -> None:
        arrays = voters.numpy(), shares.numpy(), neighbours.numpy(), strengths.numpy()
        sparse.add_votes(tile.numpy(), start, float(weight), arrays, shape)

    def exclude(self, tile: Tensor, start: int, items: Tensor) -> None:
        _exclude(tile.numpy(), start, items.numpy())

    def count_at_least(self, tile: Tensor, rows: Tensor, thresholds: Tensor) -> Tensor:
        return torch.from_numpy(_count_at_least(tile.numpy(), rows.numpy(), thresholds.numpy()))

    def largest(self, tile: Tensor, k: int) -> tuple[Tensor, Tensor]:
        values, columns = _largest(tile.numpy(), k)
        return torch.from_numpy(values), torch.from_numpy(columns)


def _floats(values: Tensor) -> ndarray:
    return np.ascontiguousarray(values.float().numpy())


@kernel
def _weigh_latest(
    histories: ndarray, count: int, decay: float, sums_to_one: bool, floors: ndarray
) -> tuple[ndarray, ndarray]:
    users, width = len(histories), min(count, histories.shape[1])
    items, weights = np.zeros((users, width), np.int64), np.zeros((users, width), np.float32)
    by_place = np.empty(width, np.float32)
    for place in range(width):
        by_place[place] = (width - place) ** -decay
    for user in range(users):
        latest, highest, total = histories[user, -width:], np.float32(-np.inf), 0.0
        for item in latest:  # exp is taken relative to the highest floor, or it could vanish
            if item != PAD and len(floors):
                highest = max(highest, floors[item])
        for place, item in enumerate(latest):
            if item != PAD:
                factor = np.exp(floors[item] - highest) if len(floors) else np.float32(1)
                items[user, place], weights[user, place] = item, by_place[place] * factor
                total += weights[user, place]
        if total and (sums_to_one or len(floors)):
            for place in range(width):
                weights[user, place] /= total
    return items, weights


@kernel
def _sum_rows(table: ndarray, items: ndarray, weights: ndarray, is_unit: bool) -> ndarray:
    sums = np.zeros((len(items), table.shape[1]), np.float32)
    for user in range(len(items)):
        for place in range(items.shape[1]):
            row, weight = table[items[user, place]], weights[user, place]
            for at in range(len(row)):
                sums[user, at] += weight * row[at]
        squares = 0.0
        for value in sums[user]:
            squares += value * value
        for at in range(table.shape[1] if is_unit else 0):
            sums[user, at] /= max(np.sqrt(squares), 1e-12)
    return sums


@kernel
def _exclude(tile: ndarray, start: int, items: ndarray) -> None:
    for row in range(len(tile)):
        for place in range(items.shape[1]):
            if 0 <= items[row, place] - start < tile.shape[1]:
                tile[row, items[row, place] - start] = -np.inf


@kernel
def _count_at_least(tile: ndarray, rows: ndarray, thresholds: ndarray) -> ndarray:
    counts = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        row, threshold, count = tile[rows[at]], thresholds[at], np.int32(0)
        for column in range(len(row)):  # narrow sums vectorise better
            count = np.int32(count + (row[column] >= threshold))
        counts[at] = count
    return counts


@kernel
def _largest(tile: ndarray, k: int) -> tuple[ndarray, ndarray]:
    """Of equal values, the first stay, and come first."""
    rows, width = tile.shape
    values, columns = np.full((rows, k), -np.inf, np.float32), np.zeros((rows, k), np.int64)
    lanes = min(width, (4 * k + 63) // 64 * 64)
    tops, work = np.empty(lanes, np.float32), np.empty(width + 1, np.float32)
    near = np.empty(width + 1, np.int64)
    for row in range(rows):
        # Deal the columns out to lanes. At least k values reach the kth largest of the lanes' tops,
        # and few more, so only those need a close look.
        for lane in range(lanes):
            tops[lane] = tile[row, lane]
        for start in range(lanes, width, lanes):
            some = tile[row, start : start + lanes]
            for lane in range(len(some)):
                tops[lane] = some[lane] if some[lane] > tops[lane] else tops[lane]
        least, count = _kth_largest(tops, k), 0
        for first in range(0, width, LANES):
            if first + LANES > width or reaches(load(tile, row, first), least):
                for column in range(first, min(first + LANES, width)):
                    near[count], work[count] = column, tile[row, column]
                    count += not tile[row, column] < least
        least, ties, filled = _kth_largest(work[:count], k), k, 0
        for at in range(count):
            ties -= tile[row, near[at]] > least
        for at in range(count):
            value = tile[row, near[at]]
            is_tie = ties > 0 and value == least
            if (value > least or is_tie) and filled < k:
                place = filled  # insertion keeps them sorted
                while place and values[row, place - 1] < value:
                    values[row, place] = values[row, place - 1]
                    columns[row, place] = columns[row, place - 1]
                    place -= 1
                values[row, place], columns[row, place] = value, near[at]
                filled, ties = filled + 1, ties - is_tie
    return values, columns


@kernel
def _kth_largest(values: ndarray, k: int) -> float:
    """Quickselect, which reorders `values`."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, above, below = values[(low + high) // 2], low, high
        while above <= below:
            while values[above] > pivot:
                above += 1
            while values[below] < pivot:
                below -= 1
            if above <= below:
                values[above], values[below] = values[below], values[above]
                above, below = above + 1, below - 1
        if k - 1 <= below:
            high = below
        elif k - 1 >= above:
            low = above
        else:
            break
    return values[k - 1]
