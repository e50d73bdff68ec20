"""`popularity`: log(1 + the item's events)."""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.parts.evidence.base import Follower, Incremental, Tables
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.scores import Scores


class Popularity(Incremental):
    def __init__(self, tables: dict[str, Tensor]) -> None:
        self.bias = tables["count"].log1p()

    @staticmethod
    def follow(events: Events, **settings: Any) -> Follower:
        times = np.zeros_like(events.items) if events.times is None else events.times
        order, counts, added = times.argsort(), np.zeros(len(events.item_ids), np.int64), 0
        items, times = events.items[order], times[order]

        def tables_at(moment: int, _: np.ndarray) -> Tables:
            nonlocal added
            stop = int(times.searchsorted(moment))
            np.add.at(counts, items[min(added, stop) : max(added, stop)], 1 if stop > added else -1)
            added = stop
            return {"count": counts.astype(np.float32)}

        return tables_at

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.bias)
