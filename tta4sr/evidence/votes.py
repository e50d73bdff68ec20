"""Scoring by neighbours: each recent item of a history votes for the items in its table row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr import kernels
from tta4sr.evidence.base import Evidence
from tta4sr.scores import Scores, within
from tta4sr.sequences import PAD

LATEST = 50  # events of a history that count
_TINY = 1e-20


def latest_items(histories: Tensor, decay: float) -> tuple[Tensor, Tensor]:
    """[users, width] items, and their weights: (place from the end)^-decay, and 0 for padding."""
    items = histories[:, -LATEST:]
    places = torch.arange(items.shape[1], 0, -1, dtype=torch.float32, device=items.device)
    return items.clamp(min=0), places.pow_(-decay) * (items != PAD)


class NeighbourVotes(Evidence):
    """For kinds whose tables are each item's `neighbours`, and their `strengths`."""

    takes_mean = False  # of the votes, so that long and short histories score on one scale

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        items, recency = latest_items(histories, settings["decay"])
        if self.takes_mean:
            recency = F.normalize(recency, p=1)
        scores.add_term(_Votes(self.tables["neighbours"], self.tables["strengths"], items, recency))


@dataclass(frozen=True)
class _Votes:
    """The square root of an item's summed votes, so that no one pair dominates."""

    neighbours: Tensor
    strengths: Tensor
    items: Tensor
    recency: Tensor

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        items = self.items[rows]
        if kernels.suit(tile):
            from tta4sr.kernels.votes import add_votes

            tables = items, self.recency[rows], self.neighbours, self.strengths
            add_votes(tile.numpy(), start, float(weight), *(table.numpy() for table in tables))
            return
        votes = F.embedding(items, self.strengths).mul_(self.recency[rows][..., None]).flatten(1)
        voted = F.embedding(items, self.neighbours).long().flatten(1)
        columns, votes = within(tile, start, voted, votes, len(self.neighbours))
        add_shaped_sums(tile, columns, votes, Tensor.sqrt_, weight)


def add_shaped_sums(
    tile: Tensor, columns: Tensor, values: Tensor, shape: Callable[[Tensor], Tensor], weight: float
) -> None:
    """Sum each row's `values` by column, and add `shape` of each sum to the tile.

    Only the named cells are touched: each value adds its share of its cell's result.
    """
    sums = torch.empty_like(tile).scatter_(1, columns, _TINY).scatter_add_(1, columns, values)
    sums = sums.gather(1, columns)
    tile.scatter_add_(1, columns, (values / sums).mul_(shape(sums)).mul_(weight))
