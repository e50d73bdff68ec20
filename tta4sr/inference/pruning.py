"""Top-k lists of a large catalogue, without scoring the items that cannot be in them.

An item that none of a user's terms touches scores its bias plus the products. So the items are
sorted by bias and cut into blocks, and a block is skipped if its bound is below the user's kth
best score. The lists equal those of `ranking.top_items`, bit for bit. It needs Numba.
"""

import numpy as np
import torch
from torch import Tensor

from tta4sr.core.sequences import PAD, Sequences
from tta4sr.inference import ranking
from tta4sr.inference.budget import Budget
from tta4sr.inference.sparse_terms import entries_of, exact_scores, has_exact_scores, most_entries
from tta4sr.kernels import products, pruning
from tta4sr.kernels.torch_ops import MOST_COPIED
from tta4sr.parts.scores import ProductTable, Scores

BLOCK = 1024  # items
_MOST_USERS, _ENTRIES = 512, 2**22  # at once. The more users, the more share a gathered block
_ITEMS_PER_PLACE = 1500  # of a list. Longer ones are found sooner in whole tiles
_SEEDS = 4  # times k: the likeliest touched items, which give the first kth best score
# In users' products with a block: what it costs to gather its rows, and to read them from a copy.
_GATHERING, _READING = 40, 10


class Pruner:
    """For all `Scores` with the bias and the tables of the first, as those of one bound policy."""

    @staticmethod
    def suits(scores: Scores) -> bool:
        """Without a bias that tells items apart, a trained model's norms rule out next to none."""
        if scores.bias is None or len(scores.bias[scores.bias.isfinite()].unique()) < 2:
            return False
        return has_exact_scores(scores)

    def __init__(self, scores: Scores, block: int = BLOCK) -> None:
        assert scores.bias is not None
        self.bias = scores.bias.numpy()
        order, spread = np.argsort(-self.bias, kind="stable"), torch.zeros_like(scores.bias)
        for table, vectors in scores.products.items():
            spread += table.rows.norm(dim=1) * vectors[0].norm()
        # Among items of like bias, short rows go together, and their blocks get tighter bounds.
        bands = np.sqrt(np.arange(len(order)) // block).astype(int)
        order = order[np.lexsort((spread.numpy()[order], bands))]
        self.blocks = np.split(order, range(block, len(order), block))
        self.block_of = (order.argsort() // block).astype(np.int32)
        self.raised_bias = _raised(self.bias)
        self.block_bias = np.array([self.raised_bias[items].max() for items in self.blocks])
        self.balls = {table: self._balls(table) for table in scores.products}
        is_copied = all(table.rows.numel() <= MOST_COPIED for table in scores.products)
        self.reading = _READING if is_copied else _GATHERING

    def _balls(self, table: ProductTable) -> tuple[Tensor, Tensor]:
        """Each block's centre, and a radius that holds its rows. In doubles, or squares vanish."""
        centres = torch.empty(len(self.blocks), table.rows.shape[1], dtype=torch.float64)
        radii = torch.empty_like(centres[:, 0])
        for number, items in enumerate(self.blocks):
            rows = table.rows.index_select(0, torch.from_numpy(items)).double()
            centres[number] = rows.mean(0)
            radii[number] = (rows - centres[number]).norm(dim=1).max()
        return centres, radii + pruning.MARGIN * (radii + centres.norm(dim=1))

    def top_items(
        self, scores: Scores, k: int, budget: Budget, lists: ranking.RequestLists | None = None
    ) -> tuple[Tensor, Tensor]:
        if k * _ITEMS_PER_PLACE > scores.items:
            return ranking.top_items(scores, k, budget, lists)
        size = scores.users, min(k, scores.items)
        items, best = np.full(size, PAD), np.full(size, -np.inf, np.float32)
        narrowed = lists.exclude(scores) if lists else scores
        height = np.clip(_ENTRIES // most_entries(narrowed), budget.tile_users, _MOST_USERS)
        for first in range(0, scores.users, height):
            rows = slice(first, min(first + height, scores.users))
            own = lists.take(np.arange(rows.start, rows.stop)) if lists else None
            if not self._fill((items[rows], best[rows]), narrowed, rows, own):
                return ranking.top_items(scores, k, budget, lists)
        return torch.from_numpy(items), torch.from_numpy(best)

    def _fill(
        self, best: pruning.Lists, scores: Scores, rows: slice, lists: ranking.RequestLists | None
    ) -> bool:
        """For the first rows, it gives up if the bounds leave more work than all tiles are."""
        entries, least = entries_of(scores, rows), best[1][:, -1:]  # a view, which rises
        vectors = [
            (own[rows].float().contiguous().numpy(), table.rows.numpy())
            for table, own in scores.products.items()
        ]

        def offer(chosen: np.ndarray, lengths: np.ndarray) -> None:
            own = Sequences.from_lengths(chosen, lengths)
            found = exact_scores(scores, rows, entries, own)
            pruning.offer_chosen(best, found, own.values, own.offsets)

        def offer_block(number: int) -> None:
            items = self.blocks[number]
            users = np.flatnonzero(_reaches(block_bounds[:, number], least[:, 0]))
            tile = self.bias[items][None].repeat(len(users), 0)
            for step, (own, table) in enumerate(vectors):
                if step:  # the products so far are known, which may rule out more users
                    tops = _raised(tile.max(1)) + gains[step, users, number]
                    is_open = _reaches(tops, least[users, 0])
                    users, tile = users[is_open], tile[is_open]
                if len(users):
                    products.multiply(own[users], products.pack_rows(table, items), tile, tile, 0)
            pruning.offer_untouched(best, users, tile, items, touched)

        gains = self._bound_products(scores, rows)
        touched, bounds = pruning.bound_touched(entries, self.raised_bias, self.block_of, gains[0])
        block_bounds = gains[0] + self.block_bias
        if lists:  # an allow list is scored whole
            bounds[lists.is_limited] = block_bounds[lists.is_limited] = -np.inf
            offer(lists.allowed.values, lists.allowed.lengths)
        if seeds := min(_SEEDS * best[0].shape[1], bounds.shape[1]):
            values, columns = scores.ops.largest(torch.from_numpy(bounds), seeds)
            is_seed = values.numpy() > -np.inf
            offer(np.take_along_axis(touched, columns.numpy(), 1)[is_seed], is_seed.sum(1))
        offer_block(0)
        is_open = _reaches(block_bounds[:, 1:], least)
        gathered = is_open.any(0).sum() + _reaches(bounds, least).sum() / len(self.blocks[0])
        work = is_open.sum() + _GATHERING * gathered
        if not rows.start and work > (len(least) + self.reading) * len(self.blocks):
            return False
        for number in np.flatnonzero(is_open.any(0)).tolist():
            offer_block(number + 1)
        is_left = _reaches(bounds, least)
        offer(touched[is_left], is_left.sum(1))
        return True

    def _bound_products(self, scores: Scores, rows: slice) -> np.ndarray:
        """[tables + 1, users, blocks]: of the products from each table on, by Cauchy-Schwarz."""
        bounds = [torch.zeros(rows.stop - rows.start, len(self.blocks), dtype=torch.float64)]
        for table, vectors in reversed(scores.products.items()):
            (centres, radii), own = self.balls[table], vectors[rows].double()
            bounds.insert(0, bounds[0].addmm(own, centres.T).addr_(own.norm(dim=1), radii))
        return torch.stack(bounds).float().numpy()


def _raised(scores: np.ndarray) -> np.ndarray:
    return scores * (1 + np.float32(pruning.MARGIN) * np.sign(scores))


def _reaches(bounds: np.ndarray, least: np.ndarray) -> np.ndarray:
    return (bounds >= least) & (bounds > -np.inf)
