"""Scoring by neighbours: each of a user's items votes for the items in its table row."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr import kernels
from tta4sr.parts.scores import within

_TINY = 1e-20


@dataclass(frozen=True)
class Votes:
    """Each of a user's `items` gives its neighbours their strength times its share.

    An item scores the square root of its sum, so that no one pair dominates, or else log(1 + it).
    """

    items: Tensor
    shares: Tensor
    neighbours: Tensor
    strengths: Tensor
    catalogue_size: int
    takes_log: bool = False

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        items, shares = self.items[rows], self.shares[rows]
        if kernels.suit(tile):
            from tta4sr.kernels.votes import add_votes

            arrays = (table.numpy() for table in (items, shares, self.neighbours, self.strengths))
            add_votes(tile.numpy(), start, float(weight), *arrays, self.takes_log)
            return
        votes = F.embedding(items, self.strengths).mul_(shares[..., None]).flatten(1)
        voted = F.embedding(items, self.neighbours).long().flatten(1)
        entries = within(tile, start, voted, votes, self.catalogue_size)
        add_shaped_sums(tile, *entries, Tensor.log1p_ if self.takes_log else Tensor.sqrt_, weight)


def add_shaped_sums(
    tile: Tensor, columns: Tensor, values: Tensor, shape: Callable[[Tensor], Tensor], weight: float
) -> None:
    """Sum each row's `values` by column, and add `shape` of each sum to the tile.

    Only the named cells are touched: each value adds its share of its cell's result.
    """
    sums = torch.empty_like(tile).scatter_(1, columns, _TINY).scatter_add_(1, columns, values)
    sums = sums.gather(1, columns)
    tile.scatter_add_(1, columns, (values / sums).mul_(shape(sums)).mul_(weight))
