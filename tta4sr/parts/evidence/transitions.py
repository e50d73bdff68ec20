"""`transitions`: the items that users chose one or two steps after the history's items."""

from tta4sr.parts.evidence.base import Tables
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.neighbours import NeighbourVotes

SUCCESSORS = 32


class Transitions(NeighbourVotes):
    @staticmethod
    def build(events: Events) -> Tables:
        from tta4sr.parts.evidence.pairs import Pairs, nearby  # needs Numba, which serving does not

        following = Pairs.by_step(events, reach=2, decay=1, both_ways=False)
        return following.strongest(SUCCESSORS, damped_by=nearby(events))
