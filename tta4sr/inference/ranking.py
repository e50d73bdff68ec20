"""Ranks and top-k lists from tiled scores. An excluded item has a score of minus infinity."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tta4sr.core.sequences import PAD, Sequences
from tta4sr.inference.budget import Budget
from tta4sr.kernels.torch_ops import Ops
from tta4sr.parts.scores import Dense, Excluded, Scores

_HUGE_PAGE = 2**19  # scores
_FEWEST_TILES = 2


class Tiles:
    """Walks a batch's scores through one reused buffer."""

    def __init__(self, scores: Scores, budget: Budget) -> None:
        self.scores, self.exact = scores, None  # `exact` scores single items as a tile would
        if is_wide(scores, budget):
            from tta4sr.inference.sparse_terms import SummedTerms, has_exact_scores  # needs Numba

            summed = SummedTerms(scores)
            self.scores = summed.in_scores()
            self.exact = summed if has_exact_scores(scores) else None
        self.height = min(budget.tile_users, scores.users)
        # Equal widths: BLAS would sum a last sliver in another order, and so break exact ties.
        self.width = math.ceil(scores.items / math.ceil(scores.items / budget.tile_items))
        self.starts = range(0, scores.items, self.width)
        self.buffer = _room(self.height * self.width, scores.ops.device)

    def blocks(self) -> Iterator[slice]:
        for first in range(0, self.scores.users, self.height):
            yield slice(first, min(first + self.height, self.scores.users))

    def get(self, rows: Tensor | slice, start: int) -> Tensor:
        height = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        width = min(self.width, self.scores.items - start)
        return self.scores.fill(self.buffer[: height * width].view(height, width), rows, start)


def is_wide(scores: Scores, budget: Budget) -> bool:
    """Whether it pays to work on just the items that a user's terms touch."""
    return scores.ops.is_compiled and scores.items > _FEWEST_TILES * budget.tile_items


def _room(size: int, device: torch.device) -> Tensor:
    """NumPy asks Linux for huge pages, which make strides across a wide tile cheaper."""
    if device.type != "cpu" or size < _HUGE_PAGE // 4:
        return torch.empty(size, dtype=torch.float32, device=device)
    room = np.empty(size + 2 * _HUGE_PAGE, np.float32)
    return torch.from_numpy(room[-room.ctypes.data // 4 % _HUGE_PAGE :][:size])


def rank_targets(
    scores: Scores,
    baskets: Sequences,
    budget: Budget,
    miss: int,
    lists: Tensor | None = None,
    depth: int | None = None,
) -> np.ndarray:
    """For each user's targets, count the items that score at least as high, so ties count against
    a target. The user's other targets are rivals like any other item.

    [users, k] `lists` get the top items of the same tiles. Or else, of a rank past `depth` it may
    tell no more than that. Users are sorted by a target, so that a block's targets share tiles.
    """
    tiles, ops = Tiles(scores, budget), scores.ops
    keys = np.zeros(len(baskets), np.int64)
    keys[baskets.owners] = baskets.values
    order = keys.argsort(kind="stable")
    places = Sequences(np.arange(len(baskets.values)), baskets.offsets).take(order)
    items = baskets.values[places.values]
    on_host = order, places.owners % tiles.height, items
    users, all_owners, all_targets = (torch.from_numpy(x).to(ops.device) for x in on_host)
    found = torch.empty_like(all_targets)
    for block in tiles.blocks():
        offsets = places.offsets[block.start : block.stop + 1]
        span = slice(offsets[0], offsets[-1])
        rows, owners, targets = users[block], all_owners[span], all_targets[span]
        in_buffer: dict[int, Tensor] = {}  # the last tile that was read, by its start
        # A separate dot product could round differently, and would then win or lose every tie.
        if tiles.exact:
            wanted = Sequences(items[span], offsets - offsets[0])
            thresholds = torch.from_numpy(tiles.exact.scores_of(rows, wanted))
        else:
            thresholds = tiles.buffer.new_empty(len(targets))
            for start in np.unique(items[span] // tiles.width * tiles.width).tolist() or [0]:
                in_buffer = {start: tiles.get(rows, start)}
                thresholds = _pick(in_buffer[start], start, owners, targets, thresholds)
        if depth and tiles.exact:
            counts = _count_until(depth, tiles, rows, owners, thresholds)
        else:
            counts, tops = torch.zeros_like(targets), {}
            for start in dict.fromkeys([*in_buffer, *tiles.starts]):
                tile = in_buffer[start] if start in in_buffer else tiles.get(rows, start)
                counts += ops.count_at_least(tile, owners, thresholds)
                if lists is not None:
                    tops[start] = _top_of(tile, start, lists.shape[1], ops)
            if lists is not None:
                best, listed = _merged([tops[x] for x in tiles.starts], lists.shape[1], ops)
                lists[rows, : best.shape[1]] = listed.masked_fill_(best.isneginf(), PAD)
        found[span] = counts.masked_fill_(thresholds == -torch.inf, miss)
    ranks = np.empty_like(items)
    ranks[places.values] = found.cpu().numpy()
    return ranks


def _count_until(
    depth: int, tiles: Tiles, rows: Tensor, owners: Tensor, thresholds: Tensor
) -> Tensor:
    """In a large catalogue most targets are soon past `depth`, and need no further tile."""
    counts, left = torch.zeros_like(owners), torch.arange(len(owners))
    for start in tiles.starts:
        tile = tiles.get(rows, start)
        counts[left] += tiles.scores.ops.count_at_least(tile, owners, thresholds[left])
        if not (is_open := counts[left] <= depth).any():
            break
        kept, renumbered = owners[is_open].unique(return_inverse=True)
        if 2 * len(kept) <= len(rows):  # not for fewer, since their votes are summed anew
            rows, owners, left = rows[kept], renumbered, left[is_open]
    return counts


def scores_at(scores: Scores, items: Tensor, budget: Budget) -> Tensor:
    """The scores of [users, n] chosen items."""
    items = items.contiguous()
    found, terms = torch.zeros_like(items, dtype=torch.float32), scores.terms
    if terms and scores.ops.is_compiled:
        from tta4sr.inference.sparse_terms import add_sparse_at  # needs Numba

        terms = add_sparse_at(scores, items.numpy(), found.numpy())
    if terms:
        tiles = Tiles(Scores(scores.users, scores.items, scores.ops, terms=terms), budget)
        for rows in tiles.blocks():
            own = torch.zeros_like(found[rows])
            owners = torch.arange(len(own), device=items.device)[:, None]
            for start in tiles.starts:
                own = _pick(tiles.get(rows, start), start, owners, items[rows], own)
            found[rows] += own
    for table, vectors in scores.products.items():
        scores.ops.add_products_at(vectors, table.rows, items, found)
    return found if scores.bias is None else found + scores.bias[items]


def _pick(tile: Tensor, start: int, rows: Tensor, items: Tensor, earlier: Tensor) -> Tensor:
    """Read `items` from tiles that come in order: a later tile corrects those beyond this one."""
    found = tile.take(rows * tile.shape[1] + (items - start).clamp_(0, tile.shape[1] - 1))
    return torch.where(items >= start, found, earlier)


def top_items(
    scores: Scores, k: int, budget: Budget, lists: "RequestLists | None" = None
) -> tuple[Tensor, Tensor]:
    """[users, min(k, items)] items and scores, best first, with PAD where candidates ran out."""
    scores = lists.narrow(scores) if lists else scores
    tiles, ops, blocks = Tiles(scores, budget), scores.ops, []
    for rows in tiles.blocks():
        top = _top_of(tiles.get(rows, 0), 0, k, ops)
        for start in tiles.starts[1:]:
            top = _merged([top, _top_of(tiles.get(rows, start), start, k, ops)], k, ops)
        blocks.append(top)
    best, items = blocks[0] if len(blocks) == 1 else map(torch.cat, zip(*blocks, strict=True))
    return items.masked_fill_(best.isneginf(), PAD), best


def _top_of(tile: Tensor, start: int, k: int, ops: Ops) -> tuple[Tensor, Tensor]:
    values, columns = ops.largest(tile, min(k, tile.shape[1]))
    return values, columns + start if start else columns


def _merged(tops: list[tuple[Tensor, Tensor]], k: int, ops: Ops) -> tuple[Tensor, Tensor]:
    """Scores and items. `tops` are in the items' order, which is that of ties."""
    values, items = (torch.cat(column, 1) for column in zip(*tops, strict=True))
    best, picks = ops.largest(values, min(k, values.shape[1]))
    return best, items.gather(1, picks)


@dataclass(frozen=True)
class RequestLists:
    """Lists that narrow each history's candidates, such as what is in stock, in their numbers."""

    excluded: Sequences
    allowed: Sequences
    is_limited: np.ndarray  # whether the request has an allow list at all

    def permitted(self, rows: np.ndarray, items: int) -> np.ndarray:
        """[rows, items] bools. An item on both lists is excluded."""
        mask = np.repeat(~self.is_limited[rows, None], items, 1)
        for lists, verdict in (self.allowed.take(rows), True), (self.excluded.take(rows), False):
            mask[lists.owners, lists.values] = verdict
        return mask

    def take(self, rows: np.ndarray) -> "RequestLists":
        return RequestLists(
            self.excluded.take(rows), self.allowed.take(rows), self.is_limited[rows]
        )

    def narrow(self, scores: Scores) -> Scores:
        """With minus infinity for what is not permitted. There is a list for each of its users."""

        def penalties(block: Tensor | slice) -> Tensor:
            rows = np.arange(scores.users)[block if isinstance(block, slice) else block.cpu()]
            mask = torch.from_numpy(self.permitted(rows, scores.items)).to(scores.ops.device)
            return torch.where(mask, 0.0, -torch.inf)

        if self.is_limited.any():
            return replace(scores, terms=[*scores.terms, (Dense(penalties), 1)])
        return self.exclude(scores)

    def exclude(self, scores: Scores) -> Scores:
        """The same, but for the allow lists."""
        items = torch.from_numpy(self.excluded.padded()).to(scores.ops.device)
        return replace(scores, terms=[*scores.terms, (Excluded(scores.ops, items), 1)])
