"""The steps of scoring and ranking, in torch. They define what `numba_ops` must compute.

A tile holds some users' scores for the items from `start`, in float32.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.core.sequences import PAD

# (users' vectors, tile, start, base): tile = base + vectors x the items from `start`.
# `base` is one row for all users, or the tile itself.
Multiply = Callable[[Tensor, Tensor, int, Tensor], None]

MOST_COPIED = 2**24  # numbers. A larger item table is used as it is, which is slower
# Thinner products are padded to this size. BLAS would round them differently from column to column,
# and items with equal weights would no longer tie.
_FEWEST_ROWS, _FEWEST_COLUMNS = 4, 16
_GATHERED = 2**22  # numbers that `add_products_at` copies at once
# What an item scores for its summed votes: their root, log(1 + them), or they up to 1.
ROOT, LOG, CAPPED = range(3)
_SHAPES = Tensor.sqrt_, Tensor.log1p_, lambda sums: sums.clamp_(max=1)


@dataclass(frozen=True)
class Ops:
    device: torch.device

    is_compiled = False  # whether a backbone's own kernels can run too

    def multiplier(self, table: Tensor) -> Multiply:
        """Lay an [items, width] table out for many products."""
        columns = table.T.contiguous() if table.numel() <= MOST_COPIED else table.T

        def multiply(vectors: Tensor, tile: Tensor, start: int, base: Tensor) -> None:
            (height, width), right = tile.shape, columns[:, start : start + tile.shape[1]]
            if height >= _FEWEST_ROWS and width >= _FEWEST_COLUMNS:
                tile.addmm_(vectors, right, beta=int(base is tile))
            else:
                left = F.pad(vectors, (0, 0, 0, max(0, _FEWEST_ROWS - height)))
                if width < _FEWEST_COLUMNS:
                    right = F.pad(right, (0, _FEWEST_COLUMNS - width))
                (tile.add_ if base is tile else tile.copy_)((left @ right)[:height, :width])
            if base is not tile:
                tile += base

        return multiply

    def add_products_at(self, vectors: Tensor, table: Tensor, items: Tensor, out: Tensor) -> None:
        """Add each user's vector times the table's rows for that user's `items`."""
        step = max(1, _GATHERED // (items.shape[1] * table.shape[1]))
        for first in range(0, len(items), step):
            rows = slice(first, first + step)
            out[rows] += (F.embedding(items[rows], table) @ vectors[rows, :, None])[..., 0]

    def weigh_latest(
        self, histories: Tensor, count: int, decay: float, sums_to_one: bool, floors: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The latest `count` items, and their weights: (place from the end)^-decay.

        PAD becomes item 0 with weight 0. With `floors`, an item's weight is also multiplied by the
        exp of its floor, and each user's weights sum to one.
        """
        latest = histories[:, -count:]
        places = torch.arange(latest.shape[1], 0, -1, dtype=torch.float32, device=self.device)
        items, weights = latest.clamp(min=0), places.pow_(-decay) * (latest != PAD)
        if floors is not None:
            return items, (weights.log() + floors[items]).softmax(1).nan_to_num_(0)
        return items, F.normalize(weights, p=1) if sums_to_one else weights

    def sum_rows(self, table: Tensor, items: Tensor, weights: Tensor, is_unit: bool) -> Tensor:
        """The weighted sum of the table's rows for each user's `items`, perhaps of length 1."""
        sums = F.embedding_bag(items, table, per_sample_weights=weights, mode="sum")
        return F.normalize(sums) if is_unit else sums

    def add_votes(
        self,
        tile: Tensor,
        start: int,
        weight: float,
        voters: Tensor,
        shares: Tensor,
        neighbours: Tensor,
        strengths: Tensor,
        shape: int,
    ) -> None:
        """Each of a user's `voters` gives its neighbours their strength times its share. An item
        scores a `shape` of its sum, so that no one pair dominates."""
        votes = F.embedding(voters, strengths).mul_(shares[..., None]).flatten(1)
        voted = F.embedding(voters, neighbours).long().flatten(1)
        columns, votes = _within(tile, start, voted, votes)
        # A GPU adds in no fixed order. In doubles, the order changes nothing that float32 keeps.
        sums = torch.empty_like(tile, dtype=torch.float64).scatter_(1, columns, 0)
        sums = sums.scatter_add_(1, columns, votes.double()).gather(1, columns).float()
        tile.scatter_(1, columns, tile.gather(1, columns).add_(_SHAPES[shape](sums), alpha=weight))

    def exclude(self, tile: Tensor, start: int, items: Tensor) -> None:
        """Minus infinity for each user's `items`, of which PAD is none."""
        penalties = tile.new_full(items.shape, -torch.inf)
        tile.scatter_add_(1, *_within(tile, start, items, penalties))

    def count_at_least(self, tile: Tensor, rows: Tensor, thresholds: Tensor) -> Tensor:
        """For each threshold, how many scores in its row of the tile reach it."""
        pieces = zip(rows.split(len(tile)), thresholds[:, None].split(len(tile)), strict=True)
        # In place and in floats, which is several times faster than summing booleans.
        return torch.cat([tile[some].ge_(least).sum(1) for some, least in pieces]).long()

    def largest(self, tile: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Each row's k largest values and their columns, largest first, and ties by column."""
        # `topk` may take any of the ties for the last place, so a second one settles those.
        least, width = tile.topk(k, sorted=False)[0].amin(1, keepdim=True), tile.shape[1]
        earliness = torch.arange(width, 0, -1, dtype=torch.int32, device=self.device)
        merits = (earliness * (tile == least)).masked_fill_(tile > least, width + 1)
        columns = merits.topk(k, sorted=False)[1].sort()[0]
        values, order = tile.gather(1, columns).sort(descending=True, stable=True)
        return values, columns.gather(1, order)


def _within(tile: Tensor, start: int, items: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Items as the tile's columns. Those outside it get a value of 0."""
    wanted = items - start
    columns = wanted.clamp(0, tile.shape[1] - 1)
    return columns, values.masked_fill(columns != wanted, 0)
