"""`novelty`: 1 at an item's first event, and halved per half-life since."""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.core.durations import duration_of
from tta4sr.parts.evidence.base import Follower, Incremental, Tables
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.scores import Scores


class Novelty(Incremental):
    @staticmethod
    def follow(events: Events, **settings: Any) -> Follower:
        firsts, half_life = events.first_times(), duration_of(settings["half_life"])

        def tables_at(moment: int, items: np.ndarray) -> Tables:
            ages = moment - firsts.clip(max=moment)
            return {"score": (np.exp2(-ages / half_life) * (ages > 0)).astype(np.float32)}

        return tables_at

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.tables["score"])
