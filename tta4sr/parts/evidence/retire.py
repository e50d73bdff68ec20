"""`retire`: an item with no event in the last `after` sinks below every item that has one."""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.core.durations import duration_of
from tta4sr.parts.evidence.activity import Activity
from tta4sr.parts.evidence.base import Follower, Incremental
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.scores import Scores

_PENALTY = -1e6  # finite, so that a list is still filled when too few other items are left


class Retire(Incremental):
    @staticmethod
    def follow(events: Events, **settings: Any) -> Follower:
        activity, items = Activity(events.items, events.clock()), np.arange(len(events.item_ids))
        span = duration_of(settings["after"])
        return lambda moment, _: {"is_dormant": activity.is_dormant(items, moment, span)}

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.tables["is_dormant"] * _PENALTY)
