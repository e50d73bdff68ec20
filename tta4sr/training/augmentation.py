"""Augments training batches with the test-time operators: the baselines in Table 7 of
Dang et al., "Data Augmentation as Free Lunch", SIGIR 2025."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.protocol import is_target
from tta4sr.parts.views import operators
from tta4sr.parts.views.batch import Batch, Nearest, Views
from tta4sr.training.batches import Samples, WorkerGroup
from tta4sr.training.job import Recipe

# CL4SRec. Xie et al., "Contrastive Learning for Sequential Recommendation", ICDE 2022.
# After a change to its objective, raise CONTRAST_VERSION in job.py.
CONTRAST_WEIGHT = 0.1
# For states whose length no layer norm fixes. Their dot products train a much weaker GRU4Rec.
COSINE_WEIGHT, COSINE_TEMPERATURE = 0.3, 0.2
# Views that keep few items must be matched by what goes together, not by the items that they share.
CONTRAST_OPERATORS = [(operators.crop, 0.2), (operators.mask, 0.7), (operators.reorder, 0.2)]


@dataclass(frozen=True)
class Augmenter:
    """Works on the CPU, since batches are built there."""

    recipe: Recipe
    item_keys: Tensor  # a hash of each item's id, for the operators' random numbers
    causal: bool
    nearest: Nearest

    def extended(self, samples: Samples, random: np.random.Generator) -> Samples:
        """The samples, followed by their augmented copies."""
        if self.recipe.augment in ("none", "cl4srec"):
            return samples
        # An event that is no target gets its item's number plus `size`, so that it stays none
        # wherever an operator moves it. Its nearest item is no target either.
        batch, size = self._batch(samples.segments, random), len(self.item_keys)
        others = replace(samples.segments, values=~is_target(samples.segments)).padded() == 1
        batch = replace(
            batch,
            items=batch.items + size * torch.from_numpy(others)[:, None],
            nearest=lambda items: self.nearest(items % size) + size * (items >= size),
        )
        if self.recipe.augment == "windows":
            views = operators.windows(batch, self.recipe.augment_length)
            if not self.causal:  # each earlier window is already the last of another sample
                views = Views(views.items[:, -1:])
        else:
            operator = operators.cmr if self.recipe.augment == "cmr" else operators.cmrsi
            views = operator(batch, self.recipe.augment_ratio, 1)
        copies = _sequences(views)
        is_other = copies.values >= size
        copies = Sequences(copies.values - size * is_other, copies.offsets, {"target": ~is_other})
        return samples + Samples(copies, samples.users.repeat(views.items.shape[1]))

    def pairs(self, inputs: Sequences, random: np.random.Generator) -> Sequences:
        """CL4SRec's two views of input i, as rows 2i and 2i + 1."""
        return _sequences(operators.one_of(self._batch(inputs, random), CONTRAST_OPERATORS, 2))

    def _batch(self, segments: Sequences, random: np.random.Generator) -> Batch:
        seed = int(random.integers(2**31))
        return Batch.of(torch.from_numpy(segments.padded()), self.item_keys, seed, self.nearest)


def contrastive_loss(
    encoded: Tensor, rows: Tensor, count: int, group: WorkerGroup, ends_in_norm: bool
) -> Tensor:
    """CL4SRec's term of the loss: `info_nce`, of cosines unless the states end in a layer norm."""
    if ends_in_norm:
        return CONTRAST_WEIGHT * info_nce(encoded, rows, count, group)
    directions = F.normalize(encoded) / COSINE_TEMPERATURE**0.5
    return COSINE_WEIGHT * info_nce(directions, rows, count, group)


def info_nce(encoded: Tensor, rows: Tensor, count: int, group: WorkerGroup) -> Tensor:
    """The contrastive loss over all workers' `count` views, where 2i and 2i + 1 are a pair.

    `encoded` holds this worker's `rows`. Every worker gets the whole loss, and the gradient of its
    own rows.
    """
    views = encoded.new_zeros(count, encoded.shape[1]).index_copy_(0, rows, encoded.detach())
    views = group.add_up(views).index_copy(0, rows, encoded)
    scores = (views @ views.T).fill_diagonal_(-torch.inf)
    return F.cross_entropy(scores, torch.arange(count, device=scores.device) ^ 1)


def _sequences(views: Views) -> Sequences:
    rows = views.items.flatten(0, 1).numpy()
    real = rows != PAD
    return Sequences.from_lengths(rows[real], real.sum(1))
