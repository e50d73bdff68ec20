"""Ranks and top-k lists from tiled scores. An excluded item has a score of minus infinity."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr import kernels
from tta4sr.inference.budget import Budget
from tta4sr.scores import Scores
from tta4sr.sequences import PAD, Sequences


class Tiles:
    """Walks a batch's scores through one reused buffer."""

    def __init__(self, scores: Scores, budget: Budget) -> None:
        self.scores = scores
        self.height = min(budget.tile_users, scores.users)
        # Equal widths: BLAS would sum a last sliver in another order, and so break exact ties.
        self.width = math.ceil(scores.items / math.ceil(scores.items / budget.tile_items))
        self.starts = range(0, scores.items, self.width)
        self.buffer = torch.empty(self.height * self.width, device=scores.device)

    def blocks(self) -> Iterator[slice]:
        for first in range(0, self.scores.users, self.height):
            yield slice(first, min(first + self.height, self.scores.users))

    def get(self, rows: Tensor | slice, start: int) -> Tensor:
        height = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        width = min(self.width, self.scores.items - start)
        return self.scores.fill(self.buffer[: height * width].view(height, width), rows, start)


def rank_targets(scores: Scores, targets: Tensor, budget: Budget, miss: int) -> Tensor:
    """Count the items that score at least as high as the target, so ties count against it.

    A target's score is read from its tile. A separate dot product could round differently, and
    would then win or lose every tie. Users are sorted by target, so that a block needs few tiles
    to learn its targets' scores.
    """
    tiles = Tiles(scores, budget)
    targets, order = targets.sort()
    target_tiles = (targets // tiles.width * tiles.width).tolist()
    ranks = torch.empty_like(targets)
    for block in tiles.blocks():
        rows, wanted = order[block], targets[block, None]
        thresholds = tiles.buffer.new_empty(len(rows), 1)
        for start in sorted(set(target_tiles[block])):
            tile = tiles.get(rows, start)
            thresholds = _pick(tile, start, wanted, thresholds)
        counts = _count(tile, thresholds)
        for other in tiles.starts:
            if other != start:
                counts += _count(tiles.get(rows, other), thresholds)
        ranks[rows] = counts.masked_fill_(thresholds[:, 0] == -torch.inf, miss)
    return ranks


def rank_baskets(scores: Scores, baskets: Sequences, budget: Budget, miss: int) -> Tensor:
    """`rank_targets` for users with several targets each, which are rivals like any other item."""
    tiles, ranks = Tiles(scores, budget), []
    for block in tiles.blocks():
        some = baskets.take(np.arange(block.start, block.stop))
        owners, wanted = (torch.from_numpy(x).to(scores.device) for x in (some.owners, some.values))
        thresholds = tiles.buffer.new_empty(len(wanted))
        for start in tiles.starts:
            tile = tiles.get(block, start)
            found = tile[owners, (wanted - start).clamp_(0, tile.shape[1] - 1)]
            thresholds = torch.where(wanted >= start, found, thresholds)
        pieces = list(
            zip(owners.split(tiles.height), thresholds[:, None].split(tiles.height), strict=True)
        )
        counts = torch.zeros_like(wanted)
        for other in reversed(tiles.starts):  # the last tile is still in the buffer
            tile = tile if other == start else tiles.get(block, other)
            counts += torch.cat([_count(tile[rows], least) for rows, least in pieces])
        ranks.append(counts.masked_fill_(thresholds == -torch.inf, miss))
    return torch.cat(ranks)


def scores_at(scores: Scores, items: Tensor, budget: Budget) -> Tensor:
    """The scores of [users, n] chosen items."""
    tiles = Tiles(Scores(scores.users, scores.items, scores.device, terms=scores.terms), budget)
    found = tiles.buffer.new_zeros(items.shape)
    for rows in tiles.blocks() if scores.terms else ():
        for start in tiles.starts:
            found[rows] = _pick(tiles.get(rows, start), start, items[rows], found[rows])
    for table, vectors in scores.products.items():
        by_item = table.T.contiguous()
        for rows in tiles.blocks():
            found[rows] += (F.embedding(items[rows], by_item) @ vectors[rows, :, None])[..., 0]
    return found if scores.bias is None else found + scores.bias[items]


def _pick(tile: Tensor, start: int, items: Tensor, earlier: Tensor) -> Tensor:
    """Read `items` from tiles that come in order: a later tile corrects those beyond this one."""
    found = tile.gather(1, (items - start).clamp_(0, tile.shape[1] - 1))
    return torch.where(items >= start, found, earlier)


def _count(tile: Tensor, thresholds: Tensor) -> Tensor:
    if kernels.suit(tile, len(tile)):
        from tta4sr.kernels.counting import count_at_least

        return torch.from_numpy(count_at_least(tile.numpy(), thresholds.numpy()))
    # In place and in floats, which is several times faster than summing booleans.
    return tile.ge_(thresholds).sum(1).long()


def top_items(scores: Scores, k: int, budget: Budget) -> tuple[Tensor, Tensor]:
    """[users, min(k, items)] items and scores, best first, with PAD where candidates ran out."""
    tiles = Tiles(scores, budget)
    blocks = []
    for rows in tiles.blocks():
        best, items = tiles.get(rows, 0).topk(min(k, tiles.width))
        for start in tiles.starts[1:]:
            tile = tiles.get(rows, start)
            values, columns = tile.topk(min(k, tile.shape[1]))
            merged = torch.cat([best, values], 1)
            best, picks = merged.topk(min(k, merged.shape[1]))
            items = torch.cat([items, columns + start], 1).gather(1, picks)
        blocks.append((items, best))
    items, best = blocks[0] if len(blocks) == 1 else map(torch.cat, zip(*blocks, strict=True))
    return items.masked_fill_(best == -torch.inf, PAD), best
