"""What a model answers to each history of one item.

P[i, j] is its softmax probability of item j after the history [i]. That matrix is never held whole:
its logs are a product of two thin matrices, which is worked out a few rows at a time.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr import kernels, limits

_TILE = 2**22  # scores
_SAMPLED = 20_000  # items
KEPT = 256  # of a row's largest values, beside the next one. On Beauty they rank as whole rows do


class Largest(NamedTuple):
    """The largest values of each row of an [items, items] matrix, in no order."""

    logs: Tensor  # less the row's shift
    columns: Tensor
    shifts: Tensor


@dataclass(frozen=True)
class OneItemAnswers:
    states: Tensor  # [items, hidden]: each one-item history, encoded
    table: Tensor  # [items, hidden]
    bias: Tensor  # [items]

    @cached_property
    def normalisers(self) -> Tensor:
        """For each i, what its logits exceed log P[i, .] by."""
        return _log_sums(self.states, self.table, self.bias)

    @cached_property
    def log_means(self) -> Tensor:
        """For each j, the log of the mean of P[., j]."""
        sums = _log_sums(self.table, self.states, -self.normalisers)
        return sums + self.bias - math.log(len(self.table))

    @property
    def mean_logits(self) -> Tensor:
        return self.table @ self.states.mean(0) + self.bias

    @property
    def own_logits(self) -> Tensor:
        """For each j, its logit after [j]."""
        return (self.states * self.table).sum(1) + self.bias

    @property
    def likeliest_after(self) -> Largest:
        """For each i, the largest P[i, .]."""
        return largest(self.states, self.table, self.bias, -self.normalisers)

    @property
    def likeliest_before(self) -> Largest:
        """For each j, the largest P[., j]."""
        return largest(self.table, self.states, -self.normalisers, self.bias)


class OpaqueAnswers:
    """What `OneItemAnswers` knows of P, from asking an opaque model about every item once."""

    def __init__(self, ask: Callable[[Tensor], Tensor], items: Tensor) -> None:
        """`ask` gives the [n, items] logits of [n, 1] histories. `items` counts from 0."""
        count, kept = len(items), min(KEPT + 1, len(items))
        zeros = torch.zeros(count, device=items.device)
        self.normalisers, self.own_logits, self.mean_logits = zeros.repeat(3, 1)
        self.log_means = zeros - torch.inf
        after, before = (zeros.new_full((count, kept), -torch.inf) for _ in range(2))
        successors, sources = (items.new_zeros(count, kept, dtype=torch.int32) for _ in range(2))
        for some in items.split(KEPT):
            logs = ask(some[:, None])
            self.mean_logits += logs.sum(0) / count
            self.own_logits[some] = logs.gather(1, some[:, None])[:, 0]
            self.normalisers[some] = logs.logsumexp(1)
            logs -= self.normalisers[some, None]
            self.log_means = self.log_means.logaddexp(logs.logsumexp(0) - math.log(count))
            values, columns = logs.topk(kept, sorted=False)
            after[some], successors[some] = values, columns.int()
            before, places = torch.cat([before, logs.T], 1).topk(kept, sorted=False)
            sources = torch.cat([sources, some.int().expand(count, -1)], 1).gather(1, places)
        self.likeliest_after = Largest(after, successors, zeros)
        self.likeliest_before = Largest(before, sources, zeros)


def largest(left: Tensor, right: Tensor, by_column: Tensor, by_row: Tensor) -> Largest:
    """Of the values whose logs are left x right^T + by_column + by_row."""
    size = len(left), min(KEPT + 1, len(right))
    logs, columns = left.new_empty(size), left.new_empty(size, dtype=torch.int32)
    for rows, tile in tiles(left, right, by_column):
        logs[rows], columns[rows] = kernels.ops_for(tile.device).largest(tile, size[1])
    return Largest(logs, columns, by_row)


def tiles(left: Tensor, right: Tensor, shifts: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """The rows of left x right^T + shifts, a few at a time. Each tile overwrites the last.

    Write what you keep of them into one tensor. A list of small results would pin the memory that
    was freed between them, which came to 10 GB for 100,000 items.
    """
    step = max(1, _TILE // len(right))
    tile = left.new_empty(min(step, len(left)), len(right))
    for start in range(0, len(left), step):
        some = left[rows := slice(start, start + step)]
        yield rows, torch.addmm(shifts, some, right.T, out=tile[: len(some)])


def directions(vectors: Tensor) -> Tensor:
    """Centred on their mean, and then of length 1."""
    return F.normalize(vectors - vectors.mean(0))


def whitening(centred: Tensor, power: float) -> Tensor:
    """The vectors' covariance to the power of -`power`, scaled so that its mean variance is 1."""
    covariance = (centred.T @ centred).cpu().double()
    variances, axes = torch.linalg.eigh(covariance / covariance.diagonal().mean().clamp(min=1e-30))
    # Some directions are unused, such as the one that a final LayerNorm removes.
    return (axes * (variances.clamp(min=0) + 1e-3) ** -power @ axes.T).float().to(centred.device)


def _log_sums(left: Tensor, right: Tensor, shifts: Tensor) -> Tensor:
    """Each row's log-sum-exp. In a large catalogue, a seeded sample of columns stands for all."""
    if (items := len(right)) > limits.PAIRED_ITEMS:
        order = torch.randperm(items, generator=torch.Generator().manual_seed(0))
        sample = order[:_SAMPLED].to(right.device)
        right, shifts = right[sample], shifts[sample] + math.log(items / len(sample))
    sums = left.new_empty(len(left))
    for rows, tile in tiles(left, right, shifts):
        sums[rows] = tile.logsumexp(1)
    return sums
