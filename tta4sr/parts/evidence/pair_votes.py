"""Item-item evidence: the history's latest items vote for the items that users chose near them.

The tables hold each item's strongest `neighbours`, and their `strengths`. The kinds that fade are
not the others with a half-life: they count baskets where those count steps, damp otherwise, and
take the mean of the votes. Stored policies rely on each as it is.
"""

from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tta4sr.core.durations import duration_of
from tta4sr.core.sequences import PAD
from tta4sr.parts.evidence.base import Evidence, Incremental, IncrementalBuilder
from tta4sr.parts.evidence.events import VOTERS, Events, FadingSums, Tables
from tta4sr.parts.scores import LATEST, Histories, KnnScorer, Recency, Scores, TableScorer


class PairVotes(Evidence):
    reach: ClassVar[int]  # two events of a user are a pair if they are at most so many steps apart
    gap_decay: ClassVar[float]  # a pair weighs gap^-gap_decay
    both_ways: ClassVar[bool]  # or else only the earlier item of a pair votes for the later one
    most_neighbours: ClassVar[int]
    takes_mean = False  # of the votes, so that long and short histories score on one scale

    @classmethod
    def build(cls, events: Events) -> Tables:
        from tta4sr.parts.evidence.pairs import Pairs, nearby  # needs Numba, which serving does not

        pairs = Pairs.by_step(events, cls.reach, cls.gap_decay, cls.both_ways)
        return pairs.strongest(cls.most_neighbours, pairs if cls.both_ways else nearby(events))

    def make_scorer(self, **settings: Any) -> TableScorer:
        recency = Recency(settings["decay"], sums_to_one=self.takes_mean)
        scorer = KnnScorer(recency, self.tables["neighbours"], self.tables["strengths"])
        return partial(self._by_row, scorer) if VOTERS in self.tables else scorer

    def _by_row(self, scorer: KnnScorer, scores: Scores, histories: Histories) -> None:
        scorer(scores, histories._replace(items=self._rows[histories.items[:, -LATEST:]]))

    @cached_property
    def _rows(self) -> Tensor:
        """By item. The voters ascend, and PAD indexes the last place."""
        voters = self.tables[VOTERS]
        rows = voters.new_full((int(voters[-1]) + 2,), PAD)
        return rows.index_put_((voters,), torch.arange(len(voters), device=voters.device))


class FadingPairVotes(Incremental, PairVotes):
    """A pair is halved per half-life since the later of its events.

    Popular items stand beside everything, so a pair is divided by (1 + its row's sum)^0.5 and by
    (1 + its column's sum)^0.25.
    """

    most_neighbours = 200
    takes_mean = True

    @classmethod
    def follow(cls, events: Events, **settings: Any) -> IncrementalBuilder:
        from tta4sr.kernels.pairs import add_totals
        from tta4sr.parts.evidence.pairs import Pairs  # needs Numba, which serving does not

        pairs = Pairs.by_basket(events, cls.reach, cls.gap_decay, cls.both_ways)
        # What an event's pairs are worth, which is 0 until it has happened, and each item's totals.
        worth, totals = np.zeros(len(pairs.items)), np.zeros((2, pairs.size))

        def add(new: np.ndarray, weights: np.ndarray) -> None:
            worth[new] = weights
            add_totals(pairs.log, new, worth, totals)

        fading = FadingSums(events, duration_of(settings["half_life"]), [worth, totals], add)

        def tables_at(moment: int, items: np.ndarray) -> Tables:
            scale = fading.move_to(moment)
            by_row, by_column = 1 + scale * (totals + totals[::-1] if cls.both_ways else totals)
            factors = scale / np.sqrt(by_row), 1 / np.sqrt(np.sqrt(by_column))
            return pairs.keep_strongest(cls.most_neighbours, items, worth, *factors)

        return tables_at


class Cooccurrence(PairVotes):
    """`cooccurrence`: the items that users chose near the history's items, before or after."""

    reach, gap_decay, both_ways = 10, 0.5, True
    most_neighbours = 100


class Transitions(PairVotes):
    """`transitions`: the items that users chose one or two steps after the history's items."""

    reach, gap_decay, both_ways = 2, 1.0, False
    most_neighbours = 32


class RecentCooccurrence(FadingPairVotes):
    """`recent_cooccurrence`: the items that users chose near the history's items, lately."""

    reach, gap_decay, both_ways = 10, 0.5, True


class RecentTransitions(FadingPairVotes):
    """`recent_transitions`: the items that came soon after the history's items, lately."""

    reach, gap_decay, both_ways = 2, 1.0, False
