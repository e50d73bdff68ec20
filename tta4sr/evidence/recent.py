"""`recent`: log(0.05 + the item's events, each halved per half-life of its age)."""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.durations import duration_of
from tta4sr.evidence.base import Follower, Incremental
from tta4sr.evidence.events import Events
from tta4sr.evidence.fading import FadingSums
from tta4sr.scores import Scores

_FLOOR = 0.05


class Recent(Incremental):
    @staticmethod
    def follow(events: Events, **settings: Any) -> Follower:
        order, half_life = events.clock().argsort(kind="stable"), duration_of(settings["half_life"])
        entries = events.items[order], events.clock()[order], np.ones(len(order))
        counts = FadingSums(*entries, len(events.item_ids), half_life)
        return lambda moment, _: {
            "score": np.log(_FLOOR + counts.values_at(moment)).astype(np.float32)
        }

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.tables["score"])
