"""`trend`: popularity in which an event is halved for every later event of the same user.

Beside `popularity` it tells rising items from fading ones, also in a log without times.
"""

import numpy as np

from tta4sr.evidence.base import Tables
from tta4sr.evidence.events import Events
from tta4sr.evidence.popularity import Popularity


class Trend(Popularity):
    @staticmethod
    def build(events: Events) -> Tables:
        counts = np.bincount(events.items, 0.5**events.later, len(events.item_ids))
        return {"count": counts.astype(np.float32)}
