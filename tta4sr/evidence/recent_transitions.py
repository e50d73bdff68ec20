"""`recent_transitions`: items that came soon after the history's items, fading with age."""

from typing import Any

from tta4sr.durations import duration_of
from tta4sr.evidence.base import Follower, Incremental
from tta4sr.evidence.events import Events
from tta4sr.evidence.fading_pairs import Pairs, follow_pairs
from tta4sr.evidence.neighbours import NeighbourVotes


class RecentTransitions(NeighbourVotes, Incremental):
    takes_mean = True

    @staticmethod
    def follow(events: Events, **settings: Any) -> Follower:
        pairs = Pairs.of(events, reach=2, decay=1.0, both_ways=False)
        return follow_pairs(pairs, len(events.item_ids), duration_of(settings["half_life"]))
