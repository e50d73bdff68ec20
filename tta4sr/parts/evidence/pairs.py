"""The pairs of items in users' histories, which several kinds build on.

They stand for a matrix of items by items. It is never stored, so memory follows the events alone.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tta4sr.data.protocol import opens_request
from tta4sr.kernels import pairs as kernels
from tta4sr.kernels.compiling import spread
from tta4sr.parts.evidence.events import Events, Tables

_ROWS_PER_PIECE, _COLUMNS_PER_PIECE = 4096, 64


@dataclass(frozen=True)
class Pairs:
    """Two events of a user are a pair if they are at most `len(closeness) - 1` steps apart.

    The pair weighs the `closeness` of the gap between their `places`, times both their `shares`.
    Places leave a longer gap than that between users.
    """

    size: int  # of the catalogue
    both_ways: bool  # or else only the earlier item of a pair has the later one as a neighbour
    items: np.ndarray
    places: np.ndarray
    shares: np.ndarray
    closeness: np.ndarray

    @classmethod
    def by_step(cls, events: Events, reach: int, decay: float, both_ways: bool) -> Self:
        """A pair weighs (the steps from one to the other)^-decay."""
        steps, shares = np.arange(len(events.items)), np.ones(len(events.items), np.float32)
        closeness = np.append(0, np.arange(1.0, reach + 1) ** -decay)
        return cls._of(events, both_ways, steps, shares, closeness)

    @classmethod
    def by_basket(cls, events: Events, reach: int, decay: float, both_ways: bool) -> Self:
        """A user's events at one time are a basket. Wherever its events stand in theirs, a pair
        weighs (1 + the baskets from one to the other)^-decay, over the fourth root of both sizes.
        """
        baskets = opens_request(events.users, events.clock()).cumsum() - 1
        shares = (np.bincount(baskets) ** -0.25).astype(np.float32)[baskets]
        return cls._of(events, both_ways, baskets, shares, np.arange(1.0, reach + 2) ** -decay)

    @classmethod
    def _of(
        cls,
        events: Events,
        both_ways: bool,
        places: np.ndarray,
        shares: np.ndarray,
        closeness: np.ndarray,
    ) -> Self:
        assert (np.diff(events.users) >= 0).all()  # the kernels check no bounds
        places += events.users.astype(np.int64, copy=False) * len(closeness)
        items = events.items.astype(np.int32)
        return cls(len(events.item_ids), both_ways, items, places, shares, closeness)

    @property
    def log(self) -> kernels.Log:
        return self.items, self.places, self.shares, self.closeness

    @cached_property
    def _by_item(self) -> tuple[np.ndarray, np.ndarray]:
        starts = np.append(0, np.bincount(self.items, minlength=self.size).cumsum())
        kernels.group_by_item(self.items, starts, grouped := np.empty(len(self.items), np.int32))
        return starts, grouped

    @cached_property
    def degrees(self) -> np.ndarray:
        """The summed weight of each item's pairs."""
        totals, count = np.zeros((2, self.size)), len(self.items)
        kernels.add_totals(self.log, np.arange(count), np.ones(count), totals)
        return totals.sum(0)

    def damping(self, power: float) -> np.ndarray:
        """Popular items stand beside everything, so their pairs are scaled down by this."""
        return np.where(self.degrees > 0, self.degrees.clip(min=1e-9) ** -power, 0)

    def keep_strongest(
        self, most: int, rows: np.ndarray, worth: np.ndarray, *factors: np.ndarray
    ) -> Tables:
        """The tables for the items `rows`. `worth` has a number for each event, and `factors` are
        those of the rows and of the columns."""
        given = self.log, self.both_ways, self._by_item, worth, factors
        shape = len(rows), min(most, self.size)
        neighbours, strengths = np.zeros(shape, np.int32), np.zeros(shape, np.float32)

        def fill(first: int) -> None:
            own = slice(first, first + _ROWS_PER_PIECE)
            kernels.keep_strongest(*given, rows[own], neighbours[own], strengths[own])

        spread(fill, range(0, len(rows), _ROWS_PER_PIECE))
        return {"neighbours": neighbours, "strengths": strengths}

    def strongest(self, most: int, damped_by: "Pairs") -> Tables:
        """Each item's `neighbours` and their `strengths`."""
        factors = damped_by.damping(0.5), damped_by.damping(0.25)
        rows, worth = np.arange(self.size), np.ones(len(self.items))
        tables = self.keep_strongest(most, rows, worth, *factors)
        used = max(1, np.count_nonzero(tables["strengths"].any(0)))
        return {name: np.ascontiguousarray(table[:, :used]) for name, table in tables.items()}

    def product(self, matrix: np.ndarray, power: float) -> np.ndarray:
        """With the matrix of both ways, whose rows and columns are damped by this power."""
        damping = self.damping(power).astype(np.float32)[:, None]
        right = np.multiply(matrix, damping, dtype=np.float32, order="C")
        out = np.empty_like(right)

        def fill(first: int) -> None:
            columns = out[:, first : first + _COLUMNS_PER_PIECE]
            kernels.add_product(self.log, right, first, sums := np.zeros(columns.shape))
            np.multiply(sums, damping, out=columns)

        spread(fill, range(0, right.shape[1], _COLUMNS_PER_PIECE))
        return out


def nearby(events: Events) -> Pairs:
    return Pairs.by_step(events, reach=10, decay=0.5, both_ways=True)
