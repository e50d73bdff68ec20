"""A batch's scores as a recipe that the parts of a policy add to.

The whole matrix of users x items would not fit in memory for a large catalogue, so the recipe is
worked out one tile at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from tta4sr import kernels
from tta4sr.kernels.torch_ops import LOG, ROOT, Multiply, Ops

LATEST = 50  # events of a history that a part with tables reads


class ProductTable:
    """[items, width] vectors, for products with users' vectors."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows.detach().contiguous()

    @cached_property
    def multiply(self) -> Multiply:
        return kernels.ops_for(self.rows.device).multiplier(self.rows)


def with_mean_rows(rows: Tensor, size: int) -> Tensor:
    """Pad `rows` to `size` with their mean row."""
    rows, missing = rows.detach(), size - len(rows)
    return torch.cat([rows, rows.mean(0).expand(missing, *rows.shape[1:])]) if missing else rows


class Term(Protocol):
    """A share of the scores that is neither a product nor a bias."""

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        """Add `weight` times the scores of users `rows` for the items from `start`."""


@dataclass
class Scores:
    """The sum of some [users, width] x [width, items] products, a bias per item, and the terms."""

    users: int
    items: int
    ops: Ops
    products: dict[ProductTable, Tensor] = field(default_factory=dict)  # the users' vectors
    bias: Tensor | None = None  # [items]
    terms: list[tuple[Term, float]] = field(default_factory=list)  # each with its weight

    def add_product(self, vectors: Tensor, table: ProductTable, weight: float = 1) -> None:
        """Parts that share a table share one product."""
        if table in self.products:
            self.products[table] = self.products[table].add(vectors, alpha=weight)
        else:
            self.products[table] = vectors if weight == 1 else vectors * weight

    def add_bias(self, bias: Tensor) -> None:
        self.bias = bias if self.bias is None else self.bias + bias

    def add_term(self, term: Term) -> None:
        self.terms.append((term, 1))

    def add(self, other: "Scores", weight: float) -> None:
        for table, vectors in other.products.items():
            self.add_product(vectors, table, weight)
        if other.bias is not None:
            self.add_bias(other.bias * weight)
        self.terms += [(term, weight * own) for term, own in other.terms]

    def fill(self, tile: Tensor, rows: Tensor | slice, start: int) -> Tensor:
        """Overwrite `tile` with the scores of users `rows` for the items from `start`."""
        width = tile.shape[1]
        base = tile.new_zeros(width) if self.bias is None else self.bias[start : start + width]
        for table, vectors in self.products.items():
            table.multiply(vectors[rows], tile, start, base)
            base = tile
        if not self.products:
            tile.copy_(base)
        for term, weight in self.terms:
            term.add_to(tile, rows, start, weight)
        return tile


class Histories(NamedTuple):
    """[users, width] items, with PAD on the left."""

    items: Tensor
    shares: Tensor | None = None  # under `fade`, how much of each event is left


TableScorer = Callable[[Scores, Histories], None]  # adds a part's scores


class Dense:
    """Scores from a function that gives some users' whole rows.

    The tiles of a block of users are asked for one after another, with the same `rows` object. So
    the latest block's scores are kept, and the function is called once per block.
    """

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

    ops: Ops
    items: Tensor

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        self.ops.exclude(tile, start, self.items[rows])


@dataclass(frozen=True)
class Votes:
    """Each of a user's `items` gives its neighbours their strength times its share."""

    ops: Ops
    items: Tensor
    shares: Tensor
    neighbours: Tensor
    strengths: Tensor
    shape: int

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        voters, table = (self.items[rows], self.shares[rows]), (self.neighbours, self.strengths)
        self.ops.add_votes(tile, start, weight, *voters, *table, self.shape)


@dataclass(frozen=True)
class Recency:
    """The latest `count` items weigh (place from the end)^-decay."""

    decay: float
    count: int = LATEST
    sums_to_one: bool = False

    def of(
        self, histories: Histories, ops: Ops, floors: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """[users, width] items and their weights, which are 0 for padding."""
        given, shares = histories
        items, weights = ops.weigh_latest(given, self.count, self.decay, self.sums_to_one, floors)
        # Not scaled up again, so that the history of a user who has been away says less.
        return items, weights if shares is None else weights * shares[:, -self.count :]


@dataclass(frozen=True)
class UserVectorScorer:
    """The product of each candidate's vector with the weighted sum of the latest items' `rows`."""

    recency: Recency
    rows: Tensor
    table: ProductTable
    transform: ProductTable | None = None  # a square matrix that multiplies the sum, last
    is_unit: bool = False  # whether the sum is scaled to length 1

    def __call__(self, scores: Scores, histories: Histories) -> None:
        items, weights = self.recency.of(histories, scores.ops)
        sums = scores.ops.sum_rows(self.rows, items, weights, self.is_unit)
        if self.transform:  # `@` would round a user's row by the size of the batch
            product = Scores(len(sums), sums.shape[1], scores.ops, {self.transform: sums})
            sums = product.fill(torch.empty_like(sums), slice(None), 0)
        scores.add_product(sums, self.table)


@dataclass(frozen=True)
class KnnScorer:
    """The latest items vote for their `neighbours`, and an item scores the root of its votes.

    With `log_floors` it is a mixture instead. Each row of `strengths` is then in units of its own
    floor, so it counts by its share of the mixed floor, and an item scores log(1 + its votes).
    """

    recency: Recency
    neighbours: Tensor
    strengths: Tensor
    log_floors: Tensor | None = None

    def __call__(self, scores: Scores, histories: Histories) -> None:
        voters = self.recency.of(histories, scores.ops, self.log_floors)
        shape = ROOT if self.log_floors is None else LOG
        scores.add_term(Votes(scores.ops, *voters, self.neighbours, self.strengths, shape))


class TablePart:
    """A part that scores from tables with a row per item: evidence, or one of the model's tables.

    Its `build` makes the tables.
    """

    def make_scorer(self, **settings: Any) -> TableScorer:
        """Not public: users' own kinds implement `score`."""
        raise NotImplementedError
