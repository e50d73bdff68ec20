"""The next-item losses, and one worker's part of a batch's loss and gradient.

Each loss is a sum over this worker's targets. Every worker draws the negatives of the whole step
and then takes its own, so the number of workers does not change them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.backbones.base import BuiltIn
from tta4sr.backbones.layout import Layout
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.protocol import is_target
from tta4sr.training.augmentation import Augmenter, contrastive_loss
from tta4sr.training.batches import Samples, Step, WorkerGroup
from tta4sr.training.job import Recipe

# Scores held at once: as many as fit in a CPU's cache, or enough to keep a GPU busy.
CPU_SCORES, GPU_SCORES = 2**21, 2**27
FEWEST_ROWS = 64  # below this, reading the table costs more than the products


@dataclass(frozen=True)
class Predictions:
    hidden: Tensor  # [len(mine), width]
    table: Tensor
    step: Step
    mine: np.ndarray  # indices of this worker's targets in the step, one per row of `hidden`

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.hidden.device, non_blocking=True)


Loss = Callable[[Predictions, np.random.Generator], Tensor]


def build_loss(recipe: Recipe, histories: Sequences, items: int) -> Loss:
    histories = histories.where(is_target(histories))  # an item that was only viewed is a negative
    if recipe.loss == "bce":
        return BinaryCrossEntropy(histories, items)
    if recipe.loss == "sampled":
        return SampledSoftmax(histories, items, recipe.negatives, bool(recipe.keep_seen))
    return FullSoftmax(bool(recipe.keep_seen))


@dataclass(frozen=True)
class FullSoftmax:
    """Cross-entropy over all items. As in ranking, seen ones are left out unless `keep_seen`."""

    keep_seen: bool

    def __call__(self, output: Predictions, random: np.random.Generator) -> Tensor:
        targets, barred = output.step.targets[output.mine], None
        if not self.keep_seen:
            seen = output.step.seen(output.mine)
            barred = output.tensor(np.where(seen >= 0, seen, targets[:, None]))
        return cross_entropy(output.hidden, output.table, output.tensor(targets), barred)


class SampledSoftmax:
    """`FullSoftmax` over the step's own targets and some uniform items.

    Each score is lowered by the log of the item's chance to be among them. Without that, popular
    items would be pushed down for being drawn often.
    """

    def __init__(self, histories: Sequences, items: int, negatives: int, keep_seen: bool) -> None:
        self.shares = np.bincount(histories.values, minlength=items) / len(histories.values)
        self.negatives = min(negatives, items)
        self.keep_seen = keep_seen

    def __call__(self, output: Predictions, random: np.random.Generator) -> Tensor:
        items, all_targets = len(self.shares), output.step.targets
        drawn = random.choice(items, self.negatives, replace=False, shuffle=False)
        candidates = np.union1d(all_targets[all_targets >= 0], drawn)
        missed = (1 - self.shares[candidates]) ** len(all_targets) * (1 - self.negatives / items)
        targets, barred = np.searchsorted(candidates, all_targets[output.mine]), None
        if not self.keep_seen:
            seen = output.step.seen(output.mine)
            places = np.searchsorted(candidates, seen).clip(max=len(candidates) - 1)
            barred = output.tensor(np.where(candidates[places] == seen, places, targets[:, None]))
        table = F.embedding(output.tensor(candidates), output.table, sparse=True)
        offsets = output.tensor(-np.log1p(-missed)).to(table.dtype)
        return cross_entropy(output.hidden, table, output.tensor(targets), barred, offsets)


class BinaryCrossEntropy:
    """SASRec's loss: each target against one item that its user has not seen in training."""

    def __init__(self, histories: Sequences, items: int) -> None:
        self.unseen = UnseenItems(histories, items)

    def __call__(self, output: Predictions, random: np.random.Generator) -> Tensor:
        negatives = self.unseen.draw(output.step.users, random)
        pairs = output.tensor(np.stack([output.step.targets[output.mine], negatives[output.mine]]))
        vectors = F.embedding(pairs.clamp(min=0), output.table, sparse=True)
        positive, negative = (vectors * output.hidden).sum(2)
        return (F.softplus(-positive) + F.softplus(negative) * (pairs[1] != PAD)).sum()


class UnseenItems:
    """Draws items that a user has not seen, exactly and without retries."""

    def __init__(self, histories: Sequences, items: int) -> None:
        self.items = items
        self.stride = items + 1
        seen = np.unique(histories.owners * self.stride + histories.values)
        self.offsets = np.searchsorted(seen, np.arange(len(histories) + 1) * self.stride)
        places = np.arange(len(seen)) - self.offsets[seen // self.stride]
        # For each seen item: user * stride + the number of unseen items below it. Still sorted.
        self.gaps = seen - places

    def draw(self, users: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """One uniform unseen item per entry of `users`; PAD for a user who has seen them all."""
        first = self.offsets[users]
        unseen = self.items - (self.offsets[users + 1] - first)
        drawn = random.integers(np.maximum(unseen, 1))
        skipped = np.searchsorted(self.gaps, users * self.stride + drawn, side="right") - first
        return np.where(unseen > 0, drawn + skipped, PAD)


def cross_entropy(
    hidden: Tensor,
    table: Tensor,
    targets: Tensor,
    barred: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Tensor:
    """The summed cross-entropy of `hidden @ table.T + offsets`, which is never held whole.

    `barred` is [len(hidden), any]: items left out of each row's softmax. Its target always stays.
    """
    return _ChunkedCrossEntropy.apply(hidden, table, targets[:, None], barred, offsets)


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Computes both gradients while a chunk of scores is still in cache, then reuses its memory."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        table: Tensor,
        targets: Tensor,
        barred: Tensor | None,
        offsets: Tensor | None,
    ) -> Tensor:
        budget = CPU_SCORES if hidden.is_cpu else GPU_SCORES
        rows = max(FEWEST_ROWS, budget // len(table))
        buffer = hidden.new_empty(min(rows, len(hidden)), len(table))
        d_hidden, d_table = torch.empty_like(hidden), torch.zeros_like(table)
        likelihoods = hidden.new_empty(len(hidden), 1)
        for start in range(0, len(hidden), rows):
            chunk = slice(start, start + rows)
            scores = torch.mm(hidden[chunk], table.T, out=buffer[: len(targets[chunk])])
            if offsets is not None:
                scores += offsets
            if barred is not None:
                own = scores.gather(1, targets[chunk])
                scores.scatter_(1, barred[chunk], -torch.inf).scatter_(1, targets[chunk], own)
            torch.softmax(scores, 1, out=scores)
            torch.gather(scores, 1, targets[chunk], out=likelihoods[chunk])
            scores.scatter_(1, targets[chunk], likelihoods[chunk] - 1)
            torch.mm(scores, table, out=d_hidden[chunk])
            d_table.addmm_(scores.T, hidden[chunk])
        ctx.save_for_backward(d_hidden, d_table)
        return -likelihoods.clamp_(min=torch.finfo(likelihoods.dtype).tiny).log_().sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        d_hidden, d_table = ctx.saved_tensors
        return d_hidden * scale, d_table * scale, None, None, None


@dataclass
class Objective:
    backbone: BuiltIn
    loss: Loss
    augmenter: Augmenter
    group: WorkerGroup

    def backward(self, samples: Samples, random: np.random.Generator) -> Tensor:
        """Add this worker's part to the gradient, and return its part of the mean loss.

        Each part is divided by the whole step's number of targets, so the parts sum to the mean.
        """
        samples = self.augmenter.extended(samples, random)
        step = Step.of(samples, self.backbone.window, self.backbone.causal)
        total = self.backbone.table.new_zeros(())
        if self.augmenter.recipe.augment == "cl4srec":
            views = self.augmenter.pairs(step.inputs, random)
            contrast = self._contrast(views)
            if contrast.requires_grad:
                contrast.backward()
            total += contrast.detach() / self.group.size
        if len(step.inputs) > self.group.rank:
            loss = self.loss(self.predict(step), random) / int((step.targets >= 0).sum())
            loss.backward()
            total += loss.detach()
        return total

    def predict(self, step: Step) -> Predictions:
        backbone, rows = self.backbone, self.group.share(len(step.inputs))
        encode = backbone.states if backbone.causal else backbone.encode_packed
        hidden = self._encode(encode, step.inputs.take(rows))
        mine = np.flatnonzero(step.rows % self.group.size == self.group.rank)
        real = step.targets[mine] >= 0  # a masked item is no target
        if not real.all():
            hidden, mine = hidden[torch.from_numpy(real)], mine[real]
        return Predictions(hidden, backbone.item_table(), step, mine)

    def _contrast(self, views: Sequences) -> Tensor:
        rows = np.argsort(views.lengths, kind="stable")[self.group.share(len(views))]
        encoded = self.backbone.table.detach()[:0]
        if len(rows):
            encoded = self._encode(self._summarize, views.take(rows))
        own = torch.from_numpy(rows).to(encoded.device)
        return contrastive_loss(encoded, own, len(views), self.group, self.backbone.ends_in_norm)

    def _summarize(self, tokens: Tensor, layout: Layout) -> Tensor:
        """Each view's mean state. Contrasting only the last trains a weaker model."""
        if not self.backbone.causal:  # it has no other state
            return self.backbone.encode_packed(tokens, layout)
        states = self.backbone.states(tokens, layout)
        return torch.cat([group.mean(1) for group in layout.split(states)])

    def _encode(self, encode: Callable[[Tensor, Layout], Tensor], inputs: Sequences) -> Tensor:
        layout = Layout(inputs.lengths, self.backbone.table.device)
        embed = self.backbone.embed_tokens if inputs.values.min() < 0 else self.backbone.embed
        return encode(embed(layout.to_device(inputs.values)), layout)
