"""Computes one worker's part of a batch's loss and gradient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tta4sr.backbones.base import BuiltIn
from tta4sr.backbones.layout import Layout
from tta4sr.core.sequences import Sequences
from tta4sr.training.augmentation import Augmenter, contrastive_loss
from tta4sr.training.batches import Samples, Step, WorkerGroup
from tta4sr.training.losses import Loss, Predictions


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
