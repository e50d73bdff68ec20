"""`trend`: popularity in which an event is halved for every later event of the same user.

Beside `popularity` it tells rising items from fading ones, also in a log without times.
"""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.parts.evidence.base import Evidence, Tables
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.scores import Scores


class Trend(Evidence):
    def __init__(self, tables: dict[str, Tensor]) -> None:
        self.bias = tables["count"].log1p()

    @staticmethod
    def build(events: Events) -> Tables:
        counts = np.bincount(events.items, 0.5**events.later, len(events.item_ids))
        return {"count": counts.astype(np.float32)}

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.bias)
