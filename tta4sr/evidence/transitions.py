"""`transitions`: the items that users chose one or two steps after the history's items."""

from tta4sr.evidence.base import Tables
from tta4sr.evidence.events import Events
from tta4sr.evidence.neighbours import NeighbourVotes

SUCCESSORS = 32


class Transitions(NeighbourVotes):
    @staticmethod
    def build(events: Events) -> Tables:
        from tta4sr.evidence import pairs  # needs SciPy, which serving does not

        following = pairs.following(events, reach=2, decay=1)
        return pairs.strongest(pairs.damped(following, events, 0.5, 0.25), SUCCESSORS)
