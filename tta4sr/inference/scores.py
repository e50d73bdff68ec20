"""A batch's scores, which exist only one tile of users x items at a time."""

from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.inference.encoding import Encoded

# BLAS rounds a thinner product differently from column to column, which would break exact ties.
FEWEST_ROWS, FEWEST_COLUMNS = 4, 16


class Term(Protocol):
    """A share of the scores that is neither a product nor a bias."""

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        """Add `weight` times the scores of users `rows` for the items from `start`."""


def product_table(table: Tensor) -> Tensor:
    """[items, width] -> [width, items]. A copy multiplies faster, so small tables get one."""
    return table.T.contiguous() if table.numel() <= 2**24 else table.T


@dataclass
class Scores:
    """The sum of some [users, width] x [width, items] products, a bias per item, and the terms."""

    users: int
    items: int
    device: torch.device
    products: dict[Tensor, Tensor] = field(default_factory=dict)  # table -> the users' vectors
    bias: Tensor | None = None
    terms: list[tuple[Term, float]] = field(default_factory=list)  # each with its weight

    def add_product(self, vectors: Tensor, table: Tensor) -> None:
        """Parts that share a table share one product."""
        self.products[table] = self.products[table] + vectors if table in self.products else vectors

    def add_bias(self, bias: Tensor) -> None:
        self.bias = bias if self.bias is None else self.bias + bias

    def add(self, other: "Scores", weight: float) -> None:
        for table, vectors in other.products.items():
            self.add_product(vectors * weight, table)
        if other.bias is not None:
            self.add_bias(other.bias * weight)
        self.terms += [(term, weight * own) for term, own in other.terms]

    def fill(self, tile: Tensor, rows: Tensor | slice, start: int) -> Tensor:
        """Overwrite `tile` with the scores of users `rows` for the items from `start`."""
        columns = slice(start, start + tile.shape[1])
        if not self.products:
            tile.zero_()
        for number, (table, vectors) in enumerate(self.products.items()):
            if (width := tile.shape[1]) >= FEWEST_COLUMNS:
                tile.addmm_(vectors[rows], table[:, columns], beta=min(number, 1))
            else:
                product = vectors[rows] @ F.pad(table[:, columns], (0, FEWEST_COLUMNS - width))
                tile.copy_(product[:, :width] + (tile if number else 0))
        if self.bias is not None:
            tile += self.bias[columns]
        for term, weight in self.terms:
            term.add_to(tile, rows, start, weight)
        return tile


@dataclass(frozen=True)
class Sparse:
    """Adds `values[user, j]` to item `items[user, j]`. Unused slots hold item 0 and value 0."""

    items: Tensor
    values: Tensor
    catalogue_size: int

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        entries = self.items[rows], self.values[rows] * weight
        tile.scatter_add_(1, *within(tile, start, *entries, self.catalogue_size))


def within(
    tile: Tensor, start: int, items: Tensor, values: Tensor, catalogue_size: int
) -> tuple[Tensor, Tensor]:
    """Items as the tile's columns. Those outside it get a value of 0."""
    if tile.shape[1] == catalogue_size:
        return items, values
    wanted = items - start
    columns = wanted.clamp(0, tile.shape[1] - 1)
    return columns, values.masked_fill(columns != wanted, 0)


class MeanProbability:
    """The log of the views' mean softmax. Logs, so that nothing underflows."""

    def __init__(
        self, encoded: Encoded, table: Tensor, bias: Tensor | None, tile_items: int
    ) -> None:
        self.views = [
            Scores(len(state), table.shape[1], table.device, {table: state}, bias)
            for state in encoded.states.unbind(1)
        ]
        self.log_weights = encoded.weights.log()
        self.tile_items = tile_items
        self.shifts: tuple[Tensor | slice, list[Tensor]] | None = None

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        if self.shifts is None or self.shifts[0] is not rows:  # tiles come block by block
            weights = self.log_weights[rows].unbind(1)
            pairs = zip(self.views, weights, strict=True)
            self.shifts = rows, [w - self._normaliser(view, rows, tile) for view, w in pairs]
        total, scratch = torch.full_like(tile, -torch.inf), torch.empty_like(tile)
        for view, shift in zip(self.views, self.shifts[1], strict=True):
            torch.logaddexp(total, view.fill(scratch, rows, start).add_(shift[:, None]), out=total)
        tile.add_(total, alpha=weight)

    def _normaliser(self, view: Scores, rows: Tensor | slice, like: Tensor) -> Tensor:
        sums = []
        for start in range(0, view.items, self.tile_items):
            scratch = like.new_empty(len(like), min(self.tile_items, view.items - start))
            sums.append(view.fill(scratch, rows, start).logsumexp(1))
        return torch.stack(sums).logsumexp(0)
