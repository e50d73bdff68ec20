"""`repeat`: what the user's own history says of an item. It needs no table.

`by=seen` scores 1 if the item is in the history, and `by=count` log(1 + how often). `by=place` is
the square root of its summed (place from the end)^-decay over the latest 50 items.
"""

from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from tta4sr.core.sequences import PAD
from tta4sr.kernels.torch_ops import CAPPED, LOG, ROOT
from tta4sr.parts.evidence.base import Incremental, IncrementalBuilder
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.scores import Histories, Recency, Scores, TableScorer, Votes

_SHAPES = {"place": ROOT, "count": LOG, "seen": CAPPED}


class Repeat(Incremental):
    @staticmethod
    def follow(events: Events, **settings: Any) -> IncrementalBuilder:
        return lambda *_: {}

    def make_scorer(self, **settings: Any) -> TableScorer:
        return partial(self._add_to, **settings)

    def _add_to(self, scores: Scores, histories: Histories, **settings: Any) -> None:
        if settings["by"] == "place":
            items, weights = Recency(settings["decay"]).of(histories, scores.ops)
        else:
            items, weights = histories.items.clamp(min=0), (histories.items != PAD).float()
            weights = weights if histories.shares is None else weights * histories.shares
        table = _itself(scores.items, scores.ops.device)
        scores.add_term(Votes(scores.ops, items, weights, *table, _SHAPES[settings["by"]]))


@lru_cache(1)
def _itself(items: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The neighbours and strengths by which each item votes for itself alone."""
    neighbours = torch.arange(items, dtype=torch.int32, device=device)[:, None]
    return neighbours, torch.ones_like(neighbours, dtype=torch.float32)
