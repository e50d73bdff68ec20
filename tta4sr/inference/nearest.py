"""Each item's nearest other item, for substitute and insert."""

from time import perf_counter

import torch
from torch import Tensor

from tta4sr.backbones.base import Backbone
from tta4sr.backbones.opaque import Opaque
from tta4sr.inference.budget import Budget
from tta4sr.inference.ranking import Tiles
from tta4sr.kernels.torch_ops import Ops
from tta4sr.parts.scores import ProductTable, Scores


class NearestItems:
    """Found when first asked for, since all pairs of a large catalogue would take hours."""

    def __init__(self, backbone: Backbone, items: int, ops: Ops) -> None:
        self.ops, device = ops, ops.device
        self.opaque = backbone if isinstance(backbone, Opaque) else None
        if not self.opaque:
            with torch.no_grad():
                self.embeddings = backbone.embedding_table(items, device)
            self.table = ProductTable(self.embeddings)
        self.known = torch.full((items,), -1, device=device)
        self.seconds = 0.0  # spent on the search, which no one pass should be charged for

    @torch.inference_mode()
    def __call__(self, items: Tensor, budget: Budget) -> Tensor:
        """By the dot product of embeddings, or for an opaque model its best answer to the item
        alone. A catalogue's only item is its own nearest."""
        started, wanted = perf_counter(), items.clamp(min=0).to(self.known.device)
        missing = wanted[self.known[wanted] < 0].unique()
        for block in missing.split(budget.tile_users) if len(missing) else ():
            # One shape of product, so that a near-tie falls the same way in every batch.
            rows = torch.cat([block, block[:1].expand(budget.tile_users - len(block))])
            self.known[block] = self._search(rows, budget)[: len(block)]
        self.seconds += perf_counter() - started
        return self.known[wanted].to(items.device)

    def _search(self, items: Tensor, budget: Budget) -> Tensor:
        if self.opaque:
            alone = items[:, None]
            return self.opaque.scores(alone).scatter_(1, alone, -torch.inf).argmax(1)
        products = {self.table: self.embeddings[items]}
        tiles = Tiles(Scores(len(items), len(self.known), self.ops, products), budget)
        nearest, best = items, torch.full(items.shape, -torch.inf, device=items.device)
        for start in tiles.starts:
            tile = tiles.get(slice(0, len(items)), start)
            own = (items[:, None] - start).clamp(0, tile.shape[1] - 1)
            penalty = torch.where(own == items[:, None] - start, -torch.inf, 0.0)
            values, columns = tile.scatter_add_(1, own, penalty).max(1)
            nearest = torch.where(values > best, columns + start, nearest)
            best = best.maximum(values)
        return nearest
