"""What ranking needs of scores: how many reach a threshold, and which are the largest."""

import numpy as np
from numpy import ndarray

from tta4sr.kernels.compiling import kernel
from tta4sr.kernels.products import aligned, multiply

_STRIP = 512  # items whose scores are held at once


@kernel
def count_at_least(tile: ndarray, thresholds: ndarray) -> ndarray:
    counts = np.empty(len(tile), np.int64)
    for row in range(len(tile)):
        threshold, count = thresholds[row, 0], np.int32(0)
        for column in range(tile.shape[1]):  # narrow sums vectorise better
            count = np.int32(count + (tile[row, column] >= threshold))
        counts[row] = count
    return counts


@kernel
def exclude(tile: ndarray, start: int, items: ndarray) -> None:
    """Minus infinity for each row's `items`, in a tile of the items from `start`."""
    for row in range(len(tile)):
        for place in range(items.shape[1]):
            if 0 <= items[row, place] - start < tile.shape[1]:
                tile[row, items[row, place] - start] = -np.inf


@kernel
def rank_products(
    left: ndarray, panels: ndarray, bias: ndarray, excluded: ndarray, targets: ndarray, miss: int
) -> ndarray:
    """Each target's rank by bias + left x the packed items, with scores that never leave the cache.

    `bias` has one row for all users, or one for each. Ties count against a target. One that is
    `excluded`, or scores minus infinity, ranks `miss`.
    """
    users, items, ranks = len(left), bias.shape[1], np.zeros(len(left), np.int64)
    own, room = np.empty((users, 1), np.float32), aligned(users, _STRIP).reshape(-1)
    for user in range(users):
        own[user, 0] = bias[min(user, len(bias) - 1), targets[user]]
        multiply(left[user:], panels, own[user:], own[user : user + 1], targets[user])
    for start in range(0, items, _STRIP):
        width = min(_STRIP, items - start)
        tile = base = room[: users * width].reshape((users, width))
        if len(bias) == 1:
            base = bias.reshape(-1)[start : start + width].reshape((1, width))
        else:
            for user in range(users):
                row = bias[user, start:]
                for column in range(width):
                    tile[user, column] = row[column]
        multiply(left, panels, base, tile, start)
        exclude(tile, start, excluded)
        counts = count_at_least(tile, own)
        for user in range(users):
            ranks[user] += counts[user]
    for user in range(users):
        for item in excluded[user]:
            own[user, 0] = -np.inf if item == targets[user] else own[user, 0]
        ranks[user] = miss if own[user, 0] == -np.inf else ranks[user]
    return ranks


@kernel
def largest(tile: ndarray, k: int) -> tuple[ndarray, ndarray]:
    """Each row's k largest values and their columns, in no order. Of equal ones, the first stay."""
    rows, width = tile.shape
    values, columns = np.full((rows, k), -np.inf, np.float32), np.zeros((rows, k), np.int64)
    lanes = min(width, (4 * k + 63) // 64 * 64)
    tops, work = np.empty(lanes, np.float32), np.empty(width, np.float32)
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
        for column in range(width):
            if not tile[row, column] < least:
                near[count], work[count] = column, tile[row, column]
                count += 1
        least, ties, filled = _kth_largest(work[:count], k), k, 0
        for at in range(count):
            ties -= tile[row, near[at]] > least
        for at in range(count):
            value = tile[row, near[at]]
            is_tie = ties > 0 and value == least
            if (value > least or is_tie) and filled < k:
                values[row, filled], columns[row, filled] = value, near[at]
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
