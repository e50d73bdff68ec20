"""Ranks and top-k lists from tiled scores. An excluded item has a score of minus infinity."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr import kernels
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.inference.budget import Budget
from tta4sr.kernels.threads import spread
from tta4sr.parts.scores import Excluded, Scores, largest_of

_HUGE_PAGE = 2**19  # scores
_USERS_PER_CALL = 192  # of the kernel that ranks without tiles


class Tiles:
    """Walks a batch's scores through one reused buffer."""

    def __init__(self, scores: Scores, budget: Budget) -> None:
        self.scores = scores
        self.height = min(budget.tile_users, scores.users)
        # Equal widths: BLAS would sum a last sliver in another order, and so break exact ties.
        self.width = math.ceil(scores.items / math.ceil(scores.items / budget.tile_items))
        self.starts = range(0, scores.items, self.width)
        self.buffer = _room(self.height * self.width, scores.device)

    def blocks(self) -> Iterator[slice]:
        for first in range(0, self.scores.users, self.height):
            yield slice(first, min(first + self.height, self.scores.users))

    def get(self, rows: Tensor | slice, start: int) -> Tensor:
        height = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        width = min(self.width, self.scores.items - start)
        return self.scores.fill(self.buffer[: height * width].view(height, width), rows, start)


def as_matrix(scores: Scores, budget: Budget) -> Scores:
    """The same scores as a whole matrix, for those that are needed several times."""
    matrix = _room(scores.users * scores.items, scores.device).view(scores.users, -1)
    for first in range(0, scores.users, budget.tile_users):
        rows = slice(first, first + budget.tile_users)
        scores.fill(matrix[rows], rows, 0)
    return Scores(scores.users, scores.items, scores.device, bias=matrix)


def _room(size: int, device: torch.device) -> Tensor:
    """NumPy asks Linux for huge pages, which make strides across a wide tile cheaper."""
    if device.type != "cpu" or size < _HUGE_PAGE // 4:
        return torch.empty(size, device=device)
    room = np.empty(size + 2 * _HUGE_PAGE, np.float32)
    return torch.from_numpy(room[-room.ctypes.data // 4 % _HUGE_PAGE :][:size])


def rank_targets(scores: Scores, targets: Tensor, budget: Budget, miss: int) -> Tensor:
    """Count the items that score at least as high as the target, so ties count against it.

    A target's score is read from its tile. A separate dot product could round differently, and
    would then win or lose every tie. Users are sorted by target, so that a block needs few tiles
    to learn its targets' scores.
    """
    if (ranks := _rank_one_product(scores, targets, miss)) is not None:
        return ranks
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
                counts += _count_again(tiles.get(rows, other), other, wanted, thresholds)
        ranks[rows] = counts.masked_fill_(thresholds[:, 0] == -torch.inf, miss)
    return ranks


def _rank_one_product(scores: Scores, targets: Tensor, miss: int) -> Tensor | None:
    """A faster way for one product on a bias, or None for any other scores."""
    seen = [term.items for term, _ in scores.terms if isinstance(term, Excluded)]
    if len(scores.products) != 1 or len(seen) < len(scores.terms):
        return None
    ((table, vectors),) = scores.products.items()
    if (panels := table.panels) is None:
        return None
    from tta4sr.kernels.selection import rank_products

    left, wanted, ranks = (
        table.as_left_side(vectors),
        targets.numpy(),
        torch.empty_like(targets).numpy(),
    )
    bias = torch.zeros(scores.items) if scores.bias is None else scores.bias.float().contiguous()
    base = np.atleast_2d(bias.numpy())
    excluded = torch.cat([targets.new_empty(len(targets), 0), *seen], 1).numpy()

    def rank(first: int) -> None:
        rows = slice(first, first + _USERS_PER_CALL)
        own = base[rows] if len(base) > 1 else base
        ranks[rows] = rank_products(left[rows], panels, own, excluded[rows], wanted[rows], miss)

    spread(rank, range(0, len(ranks), _USERS_PER_CALL))
    return torch.from_numpy(ranks)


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
        columns = owners, wanted[:, None], thresholds[:, None]
        pieces = list(zip(*(column.split(tiles.height) for column in columns), strict=True))
        counts = torch.zeros_like(wanted)
        for other in reversed(tiles.starts):  # the last tile is still in the buffer
            tile = tile if other == start else tiles.get(block, other)
            counts += torch.cat([_count_again(tile[rows], other, *own) for rows, *own in pieces])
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
        if kernels.suit(table.rows):
            from tta4sr.kernels.fitting import add_products_at

            arrays = table.rows.numpy(), items.numpy(), found.numpy()
            add_products_at(table.as_left_side(vectors), *arrays)
            continue
        for rows in tiles.blocks():
            found[rows] += (F.embedding(items[rows], table.rows) @ vectors[rows, :, None])[..., 0]
    return found if scores.bias is None else found + scores.bias[items]


def _pick(tile: Tensor, start: int, items: Tensor, earlier: Tensor) -> Tensor:
    """Read `items` from tiles that come in order: a later tile corrects those beyond this one."""
    found = tile.gather(1, (items - start).clamp_(0, tile.shape[1] - 1))
    return torch.where(items >= start, found, earlier)


def _count_again(tile: Tensor, start: int, targets: Tensor, thresholds: Tensor) -> Tensor:
    """For a tile that may hold the targets, and was worked out anew. A GPU sums votes in no fixed
    order, so a target may now fall short of its own score. It must still count itself."""
    columns = (targets - start).clamp_(0, tile.shape[1] - 1)
    fell_short = (columns == targets - start) & (tile.gather(1, columns) < thresholds)
    return _count(tile, thresholds) + fell_short[:, 0]


def _count(tile: Tensor, thresholds: Tensor) -> Tensor:
    if kernels.suit(tile):
        from tta4sr.kernels.selection import count_at_least

        return torch.from_numpy(count_at_least(tile.numpy(), thresholds.numpy()))
    # In place and in floats, which is several times faster than summing booleans.
    return tile.ge_(thresholds).sum(1).long()


def top_items(scores: Scores, k: int, budget: Budget) -> tuple[Tensor, Tensor]:
    """[users, min(k, items)] items and scores, best first, with PAD where candidates ran out."""
    tiles = Tiles(scores, budget)
    blocks = []
    for rows in tiles.blocks():
        best, items = largest_of(tiles.get(rows, 0), min(k, tiles.width))
        for start in tiles.starts[1:]:
            tile = tiles.get(rows, start)
            values, columns = largest_of(tile, min(k, tile.shape[1]))
            merged = torch.cat([best, values], 1)
            best, picks = largest_of(merged, min(k, merged.shape[1]))
            items = torch.cat([items, columns + start], 1).gather(1, picks)
        best, order = best.sort(dim=1, descending=True, stable=True)
        blocks.append((items.gather(1, order), best))
    items, best = blocks[0] if len(blocks) == 1 else map(torch.cat, zip(*blocks, strict=True))
    return items.masked_fill_(best == -torch.inf, PAD), best
