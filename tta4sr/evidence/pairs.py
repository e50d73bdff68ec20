"""Sparse counts of the pairs of items in users' histories, which several kinds build on."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from tta4sr.evidence.base import Tables
from tta4sr.evidence.events import Events

_nearby: WeakKeyDictionary[Events, sparse.csr_array] = WeakKeyDictionary()


def following(events: Events, reach: int, decay: float) -> sparse.csr_array:
    """Entry (a, b) sums gap^-decay over the times that b came at most `reach` steps after a."""
    shape = (len(events.item_ids),) * 2
    total = sparse.csr_array(shape, dtype=np.float64)
    for gap in range(1, reach + 1):
        earlier = np.flatnonzero(events.later >= gap)
        pairs = events.items[earlier], events.items[earlier + gap]
        total += sparse.csr_array((np.full(len(earlier), gap**-decay), pairs), shape=shape)
    return total


def nearby(events: Events) -> sparse.csr_array:
    """Pairs at most ten steps apart, in both directions. Counted once per log."""
    if events not in _nearby:
        ahead = following(events, reach=10, decay=0.5)
        _nearby[events] = (ahead + ahead.T).tocsr()
    return _nearby[events]


def damped(
    matrix: sparse.csr_array, events: Events, row_power: float, column_power: float
) -> sparse.csr_array:
    """Popular items stand beside everything, so divide each pair by powers of its items' totals."""
    degrees = nearby(events).sum(1).clip(min=1e-9)
    left, right = (sparse.diags_array(degrees**-power) for power in (row_power, column_power))
    return (left @ matrix @ right).tocsr().astype(np.float32)


def strongest(matrix: sparse.csr_array, most: int) -> Tables:
    """Each row's largest entries as `neighbours` and `strengths`. Unused slots have strength 0."""
    matrix.sort_indices()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    # Positive floats sort as their bits do, so one integer orders by row, then by strength.
    order = np.argsort((rows << 32) - matrix.data.view(np.int32), kind="stable")
    places = np.arange(len(rows)) - matrix.indptr[rows]
    kept = places < most
    shape = matrix.shape[0], int(places[kept].max(initial=0)) + 1
    items, strengths = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    items[rows[kept], places[kept]] = matrix.indices[order[kept]]
    strengths[rows[kept], places[kept]] = matrix.data[order[kept]]
    return {"neighbours": items, "strengths": strengths}
