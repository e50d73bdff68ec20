"""`recent`: log(0.05 + the item's events, each halved per half-life of its age)."""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.core.durations import duration_of
from tta4sr.parts.evidence.base import Follower, Incremental, Tables
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.evidence.fading import FadingSums
from tta4sr.parts.scores import Scores

_FLOOR = 0.05


class Recent(Incremental):
    @staticmethod
    def follow(events: Events, **settings: Any) -> Follower:
        counts = np.zeros(len(events.item_ids))

        def add(new: np.ndarray, weights: np.ndarray) -> None:
            np.add.at(counts, events.items[new], weights)

        fading = FadingSums(events, duration_of(settings["half_life"]), [counts], add)

        def tables_at(moment: int, _: np.ndarray) -> Tables:
            scale = fading.move_to(moment)
            return {"score": np.log(_FLOOR + counts * scale).astype(np.float32)}

        return tables_at

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.tables["score"])
