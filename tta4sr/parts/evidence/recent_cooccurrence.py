"""`recent_cooccurrence`: items that users chose near the history's items, fading with age."""

from typing import Any

from tta4sr.core.durations import duration_of
from tta4sr.parts.evidence.base import Follower, Incremental
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.fading_pairs import follow_pairs
from tta4sr.parts.evidence.neighbours import NeighbourVotes


class RecentCooccurrence(NeighbourVotes, Incremental):
    takes_mean = True

    @staticmethod
    def follow(events: Events, **settings: Any) -> Follower:
        half_life = duration_of(settings["half_life"])
        return follow_pairs(events, half_life, reach=10, decay=0.5, both_ways=True)
