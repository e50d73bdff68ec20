"""A batch's scores as a recipe, which is worked out one tile of users x items at a time.

The whole matrix would not fit in memory for a large catalogue.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

# Thinner products are padded to this size. BLAS would round them differently from column to column,
# and items with equal weights would no longer tie.
_FEWEST_ROWS, _FEWEST_COLUMNS = 4, 16


class Term(Protocol):
    """A share of the scores that is neither a product nor a bias."""

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        """Add `weight` times the scores of users `rows` for the items from `start`."""


def product_table(table: Tensor) -> Tensor:
    """[items, width] -> [width, items]. A copy multiplies faster, so small tables get one."""
    return table.T.contiguous() if table.numel() <= 2**24 else table.T


def with_mean_rows(rows: Tensor, size: int) -> Tensor:
    """Pad `rows` to `size` with their mean row."""
    rows, missing = rows.detach(), size - len(rows)
    return torch.cat([rows, rows.mean(0).expand(missing, *rows.shape[1:])]) if missing else rows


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

    def add_term(self, term: Term) -> None:
        self.terms.append((term, 1))

    def add(self, other: "Scores", weight: float) -> None:
        for table, vectors in other.products.items():
            self.add_product(vectors * weight, table)
        if other.bias is not None:
            self.add_bias(other.bias * weight)
        self.terms += [(term, weight * own) for term, own in other.terms]

    def fill(self, tile: Tensor, rows: Tensor | slice, start: int) -> Tensor:
        """Overwrite `tile` with the scores of users `rows` for the items from `start`."""
        (height, width), columns = tile.shape, slice(start, start + tile.shape[1])
        if not self.products:
            tile.zero_()
        for number, (table, vectors) in enumerate(self.products.items()):
            left, right = vectors[rows], table[:, columns]
            if height >= _FEWEST_ROWS and width >= _FEWEST_COLUMNS:
                tile.addmm_(left, right, beta=min(number, 1))
                continue
            left = F.pad(left, (0, 0, 0, max(0, _FEWEST_ROWS - height)))
            if width < _FEWEST_COLUMNS:
                right = F.pad(right, (0, _FEWEST_COLUMNS - width))
            (tile.add_ if number else tile.copy_)((left @ right)[:height, :width])
        if self.bias is not None:
            tile += self.bias[columns]
        for term, weight in self.terms:
            term.add_to(tile, rows, start, weight)
        return tile


class Dense:
    """Scores from a function that gives some users' whole rows. It is called once per block of
    users, whose tiles are asked for one after another."""

    def __init__(self, rows_of_scores: Callable[[Tensor | slice], Tensor]) -> None:
        self.rows_of_scores = rows_of_scores
        self.latest: tuple[Tensor | slice, Tensor] | None = None

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        if not self.latest or self.latest[0] is not rows:
            self.latest = rows, self.rows_of_scores(rows)
        whole = self.latest[1]
        tile.add_(whole[:, start : start + tile.shape[1]], alpha=weight)
        if tile.shape[1] == whole.shape[1]:  # the block has no other tile
            self.latest = None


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
