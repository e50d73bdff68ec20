"""`popularity`: log(1 + the item's events)."""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.evidence.base import Evidence, Tables
from tta4sr.evidence.events import Events
from tta4sr.scores import Scores


class Popularity(Evidence):
    def __init__(self, tables: dict[str, Tensor]) -> None:
        self.bias = tables["count"].log1p()

    @staticmethod
    def build(events: Events) -> Tables:
        return {"count": np.bincount(events.items, None, len(events.item_ids)).astype(np.float32)}

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.bias)
