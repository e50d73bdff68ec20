"""The two ways in which built-in parts score from a history's latest items: taste and votes.

Each is written for a batch on any device, and again in NumPy for one request, where every call of
torch would cost more than its arithmetic.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional as F

from tta4sr.core.sequences import PAD
from tta4sr.kernels.product_table import ProductTable
from tta4sr.parts.evidence.votes import Votes
from tta4sr.parts.scores import Scores

LATEST = 50  # events of a history that count


@dataclass(frozen=True)
class Recency:
    """The latest `count` items weigh (place from the end)^-decay."""

    decay: float
    count: int = LATEST
    sums_to_one: bool = False

    def of(self, histories: Tensor) -> tuple[Tensor, Tensor]:
        """[users, width] items and their weights, which are 0 for padding."""
        items = histories[:, -self.count :]
        places = torch.arange(items.shape[1], 0, -1, dtype=torch.float32, device=items.device)
        weights = places.pow_(-self.decay) * (items != PAD)
        return items.clamp(min=0), F.normalize(weights, p=1) if self.sums_to_one else weights

    def of_one(self, history: ndarray) -> tuple[ndarray, ndarray]:
        items = history[-self.count :]
        return items, self._by_length[len(items) - 1]

    @cached_property
    def _by_length(self) -> list[ndarray]:
        histories = (torch.zeros(1, n + 1, dtype=torch.long) for n in range(self.count))
        return [self.of(history)[1][0].numpy() for history in histories]


@dataclass(frozen=True)
class Taste:
    """The product of each candidate's vector with the weighted sum of the latest items' `rows`."""

    recency: Recency
    rows: Tensor
    table: ProductTable
    transform: Tensor | None = None  # a matrix for the sum to be multiplied by
    is_unit: bool = False  # whether the sum is scaled to length 1

    def add_to(self, scores: Scores, histories: Tensor) -> None:
        items, weights = self.recency.of(histories)
        taste = F.embedding_bag(items, self.rows, per_sample_weights=weights, mode="sum")
        taste = taste if self.transform is None else taste @ self.transform
        scores.add_product(F.normalize(taste) if self.is_unit else taste, self.table)

    def of_one(self, history: ndarray) -> ndarray:
        (rows, transform), (items, weights) = self._arrays, self.recency.of_one(history)
        taste = weights.dot(rows.take(items, 0))
        taste = taste if transform is None else taste.dot(transform)
        return taste / max(taste.dot(taste) ** 0.5, 1e-12) if self.is_unit else taste

    @cached_property
    def _arrays(self) -> tuple[ndarray, ndarray | None]:
        return self.rows.numpy(), None if self.transform is None else self.transform.numpy()


@dataclass(frozen=True)
class Voting:
    """The latest items vote for their `neighbours`, and an item scores the root of its votes.

    With `log_floors` it is a mixture instead. Each row of `strengths` is then in units of its own
    floor, so it counts by its share of the mixed floor, and an item scores log(1 + its votes).
    """

    recency: Recency
    neighbours: Tensor
    strengths: Tensor
    log_floors: Tensor | None = None

    def add_to(self, scores: Scores, histories: Tensor) -> None:
        items, shares = self.recency.of(histories)
        if is_mixture := self.log_floors is not None:
            shares = (shares.log() + self.log_floors[items]).softmax(1).nan_to_num_(0)
        rows = self.neighbours, self.strengths
        scores.add_term(Votes(items, shares, *rows, scores.items, takes_log=is_mixture))

    def add_to_one(self, row: ndarray, history: ndarray, weight: float) -> None:
        """`row` is [1, candidates]."""
        from tta4sr.kernels.votes import add_votes

        (*rows, log_floors), (items, shares) = self._arrays, self.recency.of_one(history)
        if is_mixture := log_floors is not None:
            logs = np.log(shares) + log_floors[items]
            shares = np.exp(logs - logs.max())
            shares /= shares.sum()
        add_votes(row, 0, weight, items[None], shares[None], *rows, is_mixture)

    @cached_property
    def _arrays(self) -> list[ndarray | None]:
        tables = self.neighbours, self.strengths, self.log_floors
        return [None if table is None else table.numpy() for table in tables]


Form = Taste | Voting
