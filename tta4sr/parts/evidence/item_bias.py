"""The kinds of evidence that give an item the same score for every user."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.core.durations import duration_of
from tta4sr.parts.evidence.base import Evidence, Incremental, IncrementalBuilder
from tta4sr.parts.evidence.events import Events, FadingSums, Tables
from tta4sr.parts.scores import Histories, ProductTable, Scores, TableScorer

_NEIGHBOUR_PRIOR = 1e-9  # an item with no neighbour gets the share of the whole log
_RECENT_FLOOR = 0.05
_RETIRED = -1e6  # finite, so that a list is still filled when too few other items are left


class ItemBias(Evidence):
    """A kind with one table, which holds a number for each item."""

    def __init__(self, tables: dict[str, Tensor]) -> None:
        super().__init__(tables)
        (table,) = tables.values()
        self.bias = self.scores_of(table)

    def scores_of(self, table: Tensor) -> Tensor:
        return table

    def make_scorer(self, **settings: Any) -> TableScorer:
        return self._add_to

    def _add_to(self, scores: Scores, histories: Histories) -> None:
        """Under `fade` it counts as much as the user's latest event does."""
        if histories.shares is None:
            scores.add_bias(self.bias)
        else:
            scores.add_product(histories.shares[:, -1:].contiguous(), self._column)

    @cached_property
    def _column(self) -> ProductTable:
        return ProductTable(self.bias[:, None])


class Popularity(ItemBias, Incremental):
    """`popularity`: log(1 + the item's events)."""

    @staticmethod
    def follow(events: Events, **settings: Any) -> IncrementalBuilder:
        times = np.zeros_like(events.items) if events.times is None else events.times
        order, counts, added = times.argsort(), np.zeros(len(events.item_ids), np.int64), 0
        items, times = events.items[order], times[order]

        def tables_at(moment: int, _: np.ndarray) -> Tables:
            nonlocal added
            stop = int(times.searchsorted(moment))
            np.add.at(counts, items[min(added, stop) : max(added, stop)], 1 if stop > added else -1)
            added = stop
            return {"count": counts.astype(np.float32)}

        return tables_at

    def scores_of(self, table: Tensor) -> Tensor:
        return table.log1p()


class Trend(ItemBias):
    """`trend`: popularity in which an event is halved for every later event of the same user.

    Beside `popularity` it tells rising items from fading ones, also in a log without times.
    """

    @staticmethod
    def build(events: Events) -> Tables:
        counts = np.bincount(events.items, 0.5**events.later, len(events.item_ids))
        return {"count": counts.astype(np.float32)}

    def scores_of(self, table: Tensor) -> Tensor:
        return table.log1p()


class NeighbourTrend(ItemBias):
    """`neighbour_trend`: the log of the share of an item's neighbours' events that `trend` keeps.

    A rare item has too few events for its own `trend` to tell, and its neighbours have many.
    """

    @staticmethod
    def build(events: Events) -> Tables:
        from tta4sr.parts.evidence.pairs import nearby  # needs Numba, which serving does not

        kept = 0.5**events.later
        counts = [np.bincount(events.items, w, len(events.item_ids)) for w in (kept, None)]
        late, whole = nearby(events).product(np.stack(counts, 1), 1).T.astype(float)
        usual = kept.mean() if len(kept) else 1
        share = (late + _NEIGHBOUR_PRIOR * usual) / (whole + _NEIGHBOUR_PRIOR)
        return {"score": np.log(share).astype(np.float32)}


class Recent(ItemBias, Incremental):
    """`recent`: log(0.05 + the item's events, each halved per half-life of its age)."""

    @staticmethod
    def follow(events: Events, **settings: Any) -> IncrementalBuilder:
        counts = np.zeros(len(events.item_ids))

        def add(new: np.ndarray, weights: np.ndarray) -> None:
            np.add.at(counts, events.items[new], weights)

        fading = FadingSums(events, duration_of(settings["half_life"]), [counts], add)

        def tables_at(moment: int, _: np.ndarray) -> Tables:
            scale = fading.move_to(moment)
            return {"score": np.log(_RECENT_FLOOR + counts * scale).astype(np.float32)}

        return tables_at


class Novelty(ItemBias, Incremental):
    """`novelty`: 1 at an item's first event, and halved per half-life since."""

    @staticmethod
    def follow(events: Events, **settings: Any) -> IncrementalBuilder:
        firsts, half_life = events.first_times(), duration_of(settings["half_life"])

        def tables_at(moment: int, _: np.ndarray) -> Tables:
            ages = moment - firsts.clip(max=moment)
            return {"score": (np.exp2(-ages / half_life) * (ages > 0)).astype(np.float32)}

        return tables_at


class NewItems(ItemBias, Incremental):
    """`new_items`: 1 for an item that the model does not know, and 0 for the others.

    The model gives such an item its mean score. In a blend, this part's weight corrects that guess.
    """

    @staticmethod
    def follow(events: Events, **settings: Any) -> IncrementalBuilder:
        size = len(events.item_ids)
        tables = {"is_new": (np.arange(size) >= (events.in_model or size)).astype(np.float32)}
        return lambda *_: tables


class Retire(ItemBias, Incremental):
    """`retire`: an item with no event in the last `after` sinks below every item that has one."""

    @staticmethod
    def follow(events: Events, **settings: Any) -> IncrementalBuilder:
        (order, times), span = events.by_time, duration_of(settings["after"])
        latest, added = np.full(len(events.item_ids), -1), 0  # each item's place in that order

        def tables_at(moment: int, _: np.ndarray) -> Tables:
            nonlocal added
            first, stop = times.searchsorted(moment - span), int(times.searchsorted(moment))
            if stop < added:
                latest[:], added = -1, 0
            np.maximum.at(latest, events.items[order[added:stop]], np.arange(added, stop))
            added = stop
            return {"is_dormant": latest < first}

        return tables_at

    def scores_of(self, table: Tensor) -> Tensor:
        return table * _RETIRED
