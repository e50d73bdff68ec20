"""`repeat`: what the user's own history says of an item. It needs no table.

`by=seen` scores 1 if the item is in the history, and `by=count` log(1 + how often). `by=place` is
the square root of its summed (place from the end)^-decay over the latest 50 items.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from tta4sr.core.sequences import PAD
from tta4sr.kernels.torch_ops import add_shaped_sums, within
from tta4sr.parts.evidence.base import Incremental, IncrementalBuilder
from tta4sr.parts.evidence.events import Events
from tta4sr.parts.scores import Histories, Recency, Scores, TableScorer

_SHAPES: dict[str, Callable[[Tensor], Tensor]] = {
    "place": Tensor.sqrt_,
    "count": Tensor.log1p_,
    "seen": lambda sums: sums.clamp_(max=1),
}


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
        scores.add_term(_Own(items, weights, _SHAPES[settings["by"]]))


@dataclass(frozen=True)
class _Own:
    """`shape` of the summed weights of each item's events."""

    items: Tensor
    weights: Tensor
    shape: Callable[[Tensor], Tensor]

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        entries = within(tile, start, self.items[rows], self.weights[rows])
        add_shaped_sums(tile, *entries, self.shape, weight)
