"""`neighbour_trend`: whether the items that go with an item are rising or fading.

A rare item has too few events for its own `trend` to tell, and its neighbours have many.
"""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.parts.evidence.base import Evidence, Tables
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.scores import Scores

_PRIOR = 1e-9  # an item with no neighbour gets the share of the whole log


class NeighbourTrend(Evidence):
    @staticmethod
    def build(events: Events) -> Tables:
        """The log of the share of the neighbours' events that `trend` keeps."""
        from tta4sr.parts.evidence.pairs import nearby  # needs Numba, which serving does not

        kept = 0.5**events.later
        counts = [np.bincount(events.items, w, len(events.item_ids)) for w in (kept, None)]
        late, whole = nearby(events).product(np.stack(counts, 1), 1).T.astype(float)
        usual = kept.mean() if len(kept) else 1
        return {"score": np.log((late + _PRIOR * usual) / (whole + _PRIOR)).astype(np.float32)}

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.tables["score"])
