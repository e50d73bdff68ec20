"""A batch's scores as a recipe, which is worked out one tile of users x items at a time.

The whole matrix would not fit in memory for a large catalogue.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch
from torch import Tensor

from tta4sr import kernels
from tta4sr.core.sequences import PAD
from tta4sr.kernels.product_table import ProductTable


class Term(Protocol):
    """A share of the scores that is neither a product nor a bias."""

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        """Add `weight` times the scores of users `rows` for the items from `start`."""


def largest_of(tile: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k largest values and their columns, in no order."""
    if not kernels.suit(tile):
        return tile.topk(k, sorted=False)
    from tta4sr.kernels.selection import largest

    values, columns = largest(tile.numpy(), k)
    return torch.from_numpy(values), torch.from_numpy(columns)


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
    products: dict[ProductTable, Tensor] = field(default_factory=dict)  # the users' vectors
    bias: Tensor | None = None  # [items], or [users, items] for scores that are held as a matrix
    terms: list[tuple[Term, float]] = field(default_factory=list)  # each with its weight

    def add_product(self, vectors: Tensor, table: ProductTable) -> None:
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

    def plus_last(self, others: list[tuple["Scores", float]]) -> "Scores":
        """A copy with these weighted scores added. They are summed last, so the result rounds alike
        whether or not the present ones are held as a matrix."""
        whole = replace(self, products=dict(self.products), terms=list(self.terms))
        top = whole if self.is_plain else Scores(self.users, self.items, self.device)
        for scores, weight in others:
            top.add(scores, weight)
        if top is not whole:
            whole.add_term(top)
        return whole

    @property
    def is_plain(self) -> bool:
        """Whether they are only a bias and exclusions."""
        return not self.products and all(isinstance(term, Excluded) for term, _ in self.terms)

    def fill(self, tile: Tensor, rows: Tensor | slice, start: int) -> Tensor:
        """Overwrite `tile` with the scores of users `rows` for the items from `start`."""
        base = None if self.bias is None else self.bias[..., start : start + tile.shape[1]]
        if base is not None and base.dim() == 2:
            base = tile.copy_(base[rows])
        elif not self.products:
            base = tile.zero_() if base is None else tile.copy_(base)
        return self._add_on(base, tile, rows, start)

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        """As a term of other scores, which are then summed first."""
        assert weight == 1
        if self.bias is not None:
            tile += self.bias[start : start + tile.shape[1]]
        self._add_on(tile, tile, rows, start)

    def _add_on(
        self, base: Tensor | None, tile: Tensor, rows: Tensor | slice, start: int
    ) -> Tensor:
        for table, vectors in self.products.items():
            table.multiply(vectors[rows], tile, start, base)
            base = tile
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
class Excluded:
    """Minus infinity for each user's `items`, of which PAD is none."""

    items: Tensor
    catalogue_size: int

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        items = self.items[rows]
        if kernels.suit(tile):
            from tta4sr.kernels.selection import exclude

            exclude(tile.numpy(), start, items.numpy())
            return
        entries = items.clamp(min=0), torch.where(items == PAD, 0.0, -torch.inf)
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
