"""Pairs of items in users' histories, each halved per half-life since the later of its events."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from tta4sr.data.requests import opens_request
from tta4sr.evidence.base import Follower, Tables
from tta4sr.evidence.events import Events
from tta4sr.evidence.fading import FadingSums

NEIGHBOURS = 200


@dataclass(frozen=True)
class Pairs:
    """Every time that two items met, in time order, and the sparse matrix that they add up in."""

    slots: np.ndarray  # each meeting's entry of the matrix
    times: np.ndarray
    weights: np.ndarray
    rows: np.ndarray  # of each entry, ascending
    columns: np.ndarray

    @classmethod
    def of(cls, events: Events, reach: int, decay: float, both_ways: bool) -> "Pairs":
        """Events at most `reach` steps apart. Found once per log.

        A user's events at one time are a basket. Wherever its events stand in theirs, a pair weighs
        (1 + the baskets from one to the other)^-decay, over the fourth root of both baskets' sizes.
        """
        known = _found.setdefault(events, {})
        if (key := (reach, decay, both_ways)) not in known:
            # Going through the events in time order spares sorting the far more numerous pairs.
            order, gaps = events.clock().argsort(kind="stable"), np.arange(1, reach + 1)
            earlier = np.arange(len(order)) - events.users.searchsorted(events.users)
            places, steps = np.nonzero(earlier[order, None] >= gaps)
            later, size = order[places], len(events.item_ids)
            first, second = events.items[later - gaps[steps]], events.items[later]
            cells = np.stack([first * size + second, second * size + first][: 1 + both_ways], 1)
            distinct, slots = np.unique(cells.ravel(), return_inverse=True)
            meetings = events.clock()[later], _closeness(events, later - gaps[steps], later, decay)
            times, weights = (column.repeat(cells.shape[1]) for column in meetings)
            known[key] = cls(slots, times, weights, *np.divmod(distinct, size))
        return known[key]


def _closeness(events: Events, first: np.ndarray, second: np.ndarray, decay: float) -> np.ndarray:
    baskets = opens_request(events.users, events.clock()).cumsum()
    shares = (np.bincount(baskets)[baskets] ** -0.25).astype(np.float32)
    gaps = (1 + baskets[second] - baskets[first]).astype(np.float32)
    return gaps ** np.float32(-decay) * shares[first] * shares[second]


_found: WeakKeyDictionary[Events, dict[object, Pairs]] = WeakKeyDictionary()


def follow_pairs(pairs: Pairs, size: int, half_life: int) -> Follower:
    """Each item's strongest `neighbours` and their `strengths`.

    Popular items stand beside everything, so a pair is divided by (1 + its row's sum)^0.5 and by
    (1 + its column's sum)^0.25.
    """
    from tta4sr.kernels.neighbours import keep_strongest  # needs Numba, which serving does not

    def sums(slots: np.ndarray, count: int) -> FadingSums:
        return FadingSums(slots, pairs.times, pairs.weights, count, half_life)

    entries = sums(pairs.slots, len(pairs.rows))
    by_row, by_column = sums(pairs.rows[pairs.slots], size), sums(pairs.columns[pairs.slots], size)
    starts = pairs.rows.searchsorted(np.arange(size + 1))
    shape = size, min(NEIGHBOURS, size)
    neighbours, strengths = np.zeros(shape, np.int32), np.zeros(shape, np.float32)

    def tables_at(moment: int, items: np.ndarray) -> Tables:
        values, scale = entries.at(moment)
        row_factors = scale / np.sqrt(1 + by_row.values_at(moment))
        column_factors = 1 / np.sqrt(np.sqrt(1 + by_column.values_at(moment)))
        matrix = starts, pairs.columns, values, row_factors, column_factors
        keep_strongest(*matrix, items, neighbours, strengths)
        return {"neighbours": neighbours, "strengths": strengths}

    return tables_at
