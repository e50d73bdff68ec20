"""`cooccurrence`: the items that users chose near the history's items, before or after."""

from tta4sr.parts.evidence.base import Tables
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.neighbours import NeighbourVotes

NEIGHBOURS = 100


class Cooccurrence(NeighbourVotes):
    @staticmethod
    def build(events: Events) -> Tables:
        from tta4sr.parts.evidence.pairs import nearby  # needs Numba, which serving does not

        pairs = nearby(events)
        return pairs.strongest(NEIGHBOURS, damped_by=pairs)
