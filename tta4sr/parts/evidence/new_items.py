"""`new_items`: 1 for an item that the model does not know, and 0 for the others.

The model gives such an item its mean score. In a blend, this part's weight corrects that guess.
"""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.parts.evidence.base import Follower, Incremental
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.scores import Scores


class NewItems(Incremental):
    @staticmethod
    def follow(events: Events, **settings: Any) -> Follower:
        size = len(events.item_ids)
        tables = {"is_new": (np.arange(size) >= (events.in_model or size)).astype(np.float32)}
        return lambda *_: tables

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.tables["is_new"])
