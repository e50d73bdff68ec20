"""Sums over the pairs of nearby events in a log. There are far too many pairs to store.
Also the choice of each item's nearest as the catalogue grows.

`log` is (items, places, shares, closeness), as `evidence.pairs.Pairs` describes them.
"""

import heapq

import numpy as np
from numpy import ndarray

from tta4sr.kernels.compiling import PANEL, helper, kernel
from tta4sr.kernels.vectors import (
    filled_panel,
    load_edge,
    load_panel,
    multiply_add,
    prefetch,
    store,
)

Log = tuple[ndarray, ndarray, ndarray, ndarray]
_AHEAD = 16  # events. Their rows are fetched before the window comes to them
_LINE = 8  # float64 numbers in a cache line


@helper
def _window(log: Log, event: int) -> tuple[int, int]:
    """The range of the user's events that are within reach of this one."""
    _, places, _, closeness = log
    reach = len(closeness) - 1
    start, stop = max(0, event - reach), min(len(places), event + reach + 1)
    while places[event] - places[start] > reach:
        start += 1
    while places[stop - 1] - places[event] > reach:
        stop -= 1
    return start, stop


@helper
def _weight(log: Log, event: int, other: int) -> float:
    _, places, shares, closeness = log
    return closeness[abs(places[other] - places[event])] * shares[event] * shares[other]


@kernel
def group_by_item(items: ndarray, starts: ndarray, grouped: ndarray) -> None:
    """Fill `grouped` with the events' numbers, each item's from its entry of `starts` on."""
    filled = starts.copy()
    for event in range(len(items)):
        grouped[filled[items[event]]] = event
        filled[items[event]] += 1


@kernel
def add_totals(log: Log, events: ndarray, worth: ndarray, totals: ndarray) -> None:
    """Add the pairs that end in `events` to `totals`: [as first or as second of a pair, item]."""
    items = log[0]
    for event in events:
        for other in range(_window(log, event)[0], event):
            weight = _weight(log, event, other) * worth[event]
            totals[0, items[other]] += weight
            totals[1, items[event]] += weight


@kernel
def keep_strongest(
    log: Log,
    both_ways: bool,
    by_item: tuple[ndarray, ndarray],
    worth: ndarray,
    factors: tuple[ndarray, ndarray],
    rows: ndarray,
    neighbours: ndarray,
    strengths: ndarray,
) -> None:
    """Fill the last two arrays, which are zeros, for the items `rows`, strongest first.

    A pair counts with the `worth` of its later event. A strength is the sum of two items' pairs,
    times the `factors` of its row and its column. Of equal ones, the lower column stays.
    """
    items, (starts, grouped), (row_factors, column_factors) = log[0], by_item, factors
    size, width = len(row_factors), neighbours.shape[1]
    sums, met = np.zeros(size), np.empty(size + 1, np.int32)
    # Positive floats sort as their bits do, so one integer orders by strength and then by column.
    keys = np.empty(size, np.int64)
    low, high = keys.view(np.int32)[::2], keys.view(np.float32)[1::2]
    flat = items.reshape(1, -1), log[1].reshape(1, -1), log[2].reshape(1, -1), worth.reshape(1, -1)
    for number, row in enumerate(rows):
        count = 0
        for at in range(starts[row], starts[row + 1]):
            event, coming = grouped[at], grouped[min(at + _AHEAD // 4, len(grouped) - 1)]
            for near in range(coming - _LINE, coming + _LINE + 1, _LINE):  # they lie far apart
                prefetch(flat[0], 0, near)
                prefetch(flat[1], 0, near)
                prefetch(flat[2], 0, near)
                prefetch(flat[3], 0, near)
            start, stop = _window(log, event)
            for other in range(start if both_ways else event, stop):
                weight = _weight(log, event, other) * worth[max(event, other)]
                if other != event and weight > 0:
                    met[count] = column = items[other]
                    count += sums[column] == 0
                    sums[column] += weight
        for at in range(count):
            column = met[at]
            low[at], high[at] = ~column, sums[column] * column_factors[column] * row_factors[row]
            sums[column] = 0
        _largest_first(keys, count, width)
        kept = min(count, width)
        keys[:kept].sort()
        for slot, at in enumerate(range(kept - 1, -1, -1)):
            if high[at] > 0:
                neighbours[number, slot], strengths[number, slot] = ~low[at], high[at]


@kernel
def ever_largest(values: ndarray, most: int, start: int) -> ndarray:
    """True at the positive values that are among the `most` largest of their row's first n columns,
    for some n from `start` on. Of equal ones, the lower column stays."""
    kept = np.zeros(values.shape, np.bool_)
    for row in range(len(values)):
        heap = [(np.float32(0), 0)] * most  # values with their negated columns
        for column in range(values.shape[1]):
            if values[row, column] > heap[0][0]:
                weakest, place = heapq.heapreplace(heap, (values[row, column], -column))
                kept[row, column] = True
                if weakest and column < start:
                    kept[row, -place] = False
    return kept


@kernel
def keep_known(
    offsets: ndarray,
    ranked: ndarray,
    ranked_strengths: ndarray,
    known: int,
    rows: ndarray,
    neighbours: ndarray,
    strengths: ndarray,
) -> None:
    """Fill tables of zeros for the items `rows`, with their first `ranked` ones below `known`."""
    for number, row in enumerate(rows):
        slot = 0
        for at in range(offsets[row], offsets[row + 1]):
            if ranked[at] < known and slot < neighbours.shape[1]:
                neighbours[number, slot], strengths[number, slot] = ranked[at], ranked_strengths[at]
                slot += 1


@helper
def _largest_first(keys: ndarray, count: int, most: int) -> None:
    """Move the `most` largest of `count` distinct keys to the front, by quickselect."""
    start, stop = 0, count
    while start < most < stop:
        middle, front = (start + stop) // 2, start
        pivot, keys[middle] = keys[middle], keys[stop - 1]
        for at in range(start, stop - 1):  # without a branch, which could not be predicted
            key = keys[at]
            keys[at], keys[front] = keys[front], key
            front += key > pivot
        keys[stop - 1], keys[front] = keys[front], pivot
        start, stop = (front + 1, stop) if front < most else (start, front)


@kernel
def add_product(log: Log, matrix: ndarray, first: int, out: ndarray) -> None:
    """out += (the pairs' sums, in both directions) @ the columns of `matrix` from `first` on.

    `out` is float64, since a popular item's row gets millions of terms.
    """
    items, width = log[0], out.shape[1]
    sums = np.empty((1, width + PANEL), np.float32)
    weights = np.empty(2 * len(log[3]), np.float32)  # of one window
    for event in range(len(items)):
        coming = items[min(event + _AHEAD, len(items) - 1)]
        for column in range(0, width + 1, _LINE):
            prefetch(matrix, coming, first + column)
            prefetch(out, coming, column)
        start, stop = _window(log, event)
        for other in range(start, stop):
            weights[other - start] = _weight(log, event, other) if other != event else 0.0
        for column in range(0, width, PANEL):
            total, at = filled_panel(0), first + column
            for other in range(start, stop):
                weight, item = weights[other - start], items[other]
                if at + PANEL <= matrix.shape[1]:  # without AVX-512, an edge is much slower
                    total = multiply_add(weight, load_panel(matrix, item, at), total)
                else:
                    total = multiply_add(weight, load_edge(matrix, item, at), total)
            store(sums, 0, column, total)
        row = out[items[event]]
        for column in range(width):
            row[column] += sums[0, column]
