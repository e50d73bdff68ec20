"""The next-item losses.

Each returns a sum over this worker's targets. Negatives are drawn for the whole step before
`mine` selects from them, so the number of workers does not change them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.sequences import PAD, Sequences
from tta4sr.training.batches import Step
from tta4sr.training.negatives import UnseenItems
from tta4sr.training.recipe import Recipe

# Scores held at once: on a CPU what its last cache keeps, on a GPU enough to keep it busy.
CPU_SCORES, GPU_SCORES = 2**21, 2**27
FEWEST_ROWS = 64  # below this, reading the table costs more than the products


@dataclass(frozen=True)
class Predictions:
    hidden: Tensor  # [len(mine), width]
    table: Tensor
    step: Step
    mine: np.ndarray  # the step's targets that `hidden` predicts

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.hidden.device, non_blocking=True)


Loss = Callable[[Predictions, np.random.Generator], Tensor]


def build_loss(recipe: Recipe, histories: Sequences, items: int) -> Loss:
    if recipe.loss == "bce":
        return BinaryCrossEntropy(histories, items)
    if recipe.loss == "sampled":
        return SampledSoftmax(histories, items, recipe.negatives, recipe.keep_seen)
    return FullSoftmax(recipe.keep_seen)


@dataclass(frozen=True)
class FullSoftmax:
    """Items of the input are no rivals to the target, just as they are none in the ranking."""

    keep_seen: bool

    def __call__(self, made: Predictions, random: np.random.Generator) -> Tensor:
        targets, barred = made.step.targets[made.mine], None
        if not self.keep_seen:
            seen = made.step.seen(made.mine)
            barred = made.tensor(np.where(seen >= 0, seen, targets[:, None]))
        return cross_entropy(made.hidden, made.table, made.tensor(targets), barred)


class SampledSoftmax:
    """`FullSoftmax` over the step's own targets and some uniform items.

    Each score is lowered by the log of the item's chance to be among them. Without that, popular
    items would be pushed down for being drawn often.
    """

    def __init__(self, histories: Sequences, items: int, negatives: int, keep_seen: bool) -> None:
        self.shares = np.bincount(histories.values, minlength=items) / len(histories.values)
        self.negatives = min(negatives, items)
        self.keep_seen = keep_seen

    def __call__(self, made: Predictions, random: np.random.Generator) -> Tensor:
        items, everyones = len(self.shares), made.step.targets
        drawn = random.choice(items, self.negatives, replace=False, shuffle=False)
        candidates = np.union1d(everyones[everyones >= 0], drawn)
        missed = (1 - self.shares[candidates]) ** len(everyones) * (1 - self.negatives / items)
        targets, barred = np.searchsorted(candidates, everyones[made.mine]), None
        if not self.keep_seen:
            seen = made.step.seen(made.mine)
            places = np.searchsorted(candidates, seen).clip(max=len(candidates) - 1)
            barred = made.tensor(np.where(candidates[places] == seen, places, targets[:, None]))
        table = F.embedding(made.tensor(candidates), made.table, sparse=True)
        offsets = made.tensor(-np.log1p(-missed)).to(table.dtype)
        return cross_entropy(made.hidden, table, made.tensor(targets), barred, offsets)


class BinaryCrossEntropy:
    """The paper's loss: each target against one item that its user has not seen in training."""

    def __init__(self, histories: Sequences, items: int) -> None:
        self.unseen = UnseenItems(histories, items)

    def __call__(self, made: Predictions, random: np.random.Generator) -> Tensor:
        negatives = self.unseen.draw(made.step.users, random)
        pairs = made.tensor(np.stack([made.step.targets[made.mine], negatives[made.mine]]))
        vectors = F.embedding(pairs.clamp(min=0), made.table, sparse=True)
        positive, negative = (vectors * made.hidden).sum(2)
        return (F.softplus(-positive) + F.softplus(negative) * (pairs[1] != PAD)).sum()


def cross_entropy(
    hidden: Tensor,
    table: Tensor,
    targets: Tensor,
    barred: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Tensor:
    """The summed cross-entropy of `hidden @ table.T + offsets`, which is never held whole.

    `barred` is [len(hidden), any]: items left out of each row's softmax, save its target.
    """
    return _ChunkedCrossEntropy.apply(hidden, table, targets[:, None], barred, offsets)


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Takes both gradients while a chunk of scores is still in cache, then reuses its memory."""

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        table: Tensor,
        targets: Tensor,
        barred: Tensor | None,
        offsets: Tensor | None,
    ) -> Tensor:
        budget = CPU_SCORES if hidden.is_cpu else GPU_SCORES
        rows = max(FEWEST_ROWS, budget // len(table))
        buffer = hidden.new_empty(min(rows, len(hidden)), len(table))
        by_hidden, by_table = torch.empty_like(hidden), torch.zeros_like(table)
        chances = hidden.new_empty(len(hidden), 1)
        for start in range(0, len(hidden), rows):
            chunk = slice(start, start + rows)
            scores = torch.mm(hidden[chunk], table.T, out=buffer[: len(targets[chunk])])
            if offsets is not None:
                scores += offsets
            if barred is not None:
                own = scores.gather(1, targets[chunk])
                scores.scatter_(1, barred[chunk], -torch.inf).scatter_(1, targets[chunk], own)
            torch.softmax(scores, 1, out=scores)
            torch.gather(scores, 1, targets[chunk], out=chances[chunk])
            scores.scatter_(1, targets[chunk], chances[chunk] - 1)
            torch.mm(scores, table, out=by_hidden[chunk])
            by_table.addmm_(scores.T, hidden[chunk])
        context.save_for_backward(by_hidden, by_table)
        return -chances.clamp_(min=torch.finfo(chances.dtype).tiny).log_().sum()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        by_hidden, by_table = context.saved_tensors
        return by_hidden * scale, by_table * scale, None, None, None
