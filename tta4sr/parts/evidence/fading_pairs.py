"""Pairs of items in users' histories, each halved per half-life since the later of its events."""

import numpy as np

from tta4sr.parts.evidence.base import Follower, Tables
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.fading import FadingSums

NEIGHBOURS = 200


def follow_pairs(
    events: Events, half_life: int, reach: int, decay: float, both_ways: bool
) -> Follower:
    """Each item's strongest `neighbours` and their `strengths`.

    Popular items stand beside everything, so a pair is divided by (1 + its row's sum)^0.5 and by
    (1 + its column's sum)^0.25.
    """
    from tta4sr.kernels.pairs import add_totals
    from tta4sr.parts.evidence.pairs import Pairs  # needs Numba, which serving does not

    pairs = Pairs.by_basket(events, reach, decay, both_ways)
    tables = pairs.empty_tables(NEIGHBOURS)
    # What an event's pairs are worth, which is 0 until it has happened, and each item's totals.
    worth, totals = np.zeros(len(pairs.items)), np.zeros((2, pairs.size))

    def add(new: np.ndarray, weights: np.ndarray) -> None:
        worth[new] = weights
        add_totals(pairs.log, new, worth, totals)

    fading = FadingSums(events, half_life, [worth, totals], add)

    def tables_at(moment: int, items: np.ndarray) -> Tables:
        scale = fading.move_to(moment)
        by_row, by_column = 1 + scale * (totals + totals[::-1] if both_ways else totals)
        factors = scale / np.sqrt(by_row), 1 / np.sqrt(np.sqrt(by_column))
        return pairs.keep_strongest(tables, items, worth, *factors)

    return tables_at
