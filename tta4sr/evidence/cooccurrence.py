"""`cooccurrence`: the items that users chose near the history's items, before or after."""

from tta4sr.evidence.base import Tables
from tta4sr.evidence.events import Events
from tta4sr.evidence.neighbours import NeighbourVotes

NEIGHBOURS = 100


class Cooccurrence(NeighbourVotes):
    @staticmethod
    def build(events: Events) -> Tables:
        from tta4sr.evidence import pairs  # needs SciPy, which serving does not

        return pairs.strongest(pairs.damped(pairs.nearby(events), events, 0.5, 0.25), NEIGHBOURS)
