"""The training-time baselines of the paper's Table 7, made of the test-time operators."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.augment import classic
from tta4sr.augment.batch import Batch, Nearest, Views
from tta4sr.sequences import PAD, Sequences
from tta4sr.training.batches import Samples
from tta4sr.training.recipe import Recipe
from tta4sr.training.worker_group import WorkerGroup

# CL4SRec. Xie et al., "Contrastive Learning for Sequential Recommendation", ICDE 2022.
CONTRAST_WEIGHT = 0.1
CONTRAST_OPERATORS = [(classic.crop, 0.6), (classic.mask, 0.3), (classic.reorder, 0.6)]


class Augmenter:
    """Works on the host, since batches are built there."""

    def __init__(self, recipe: Recipe, item_keys: Tensor, causal: bool, nearest: Nearest) -> None:
        self.recipe = recipe
        self.item_keys = item_keys
        self.causal = causal
        self.nearest = nearest

    def extended(self, samples: Samples, random: np.random.Generator) -> Samples:
        """The samples, and their views as further samples."""
        if self.recipe.augment in ("none", "cl4srec"):
            return samples
        batch = self._batch(samples.runs, random)
        if self.recipe.augment == "windows":
            views = classic.windows(batch, self.recipe.augment_length)
            if not self.causal:  # a prefix's earlier windows are the last ones of shorter prefixes
                views = Views(views.items[:, -1:])
        else:
            operator = classic.cmr if self.recipe.augment == "cmr" else classic.cmrsi
            views = operator(batch, self.recipe.augment_ratio, 1)
        return samples + Samples(_packed(views), samples.users.repeat(views.items.shape[1]))

    def pairs(self, inputs: Sequences, random: np.random.Generator) -> Sequences:
        """CL4SRec's two views of input i, as rows 2i and 2i + 1."""
        return _packed(classic.one_of(self._batch(inputs, random), CONTRAST_OPERATORS, 2))

    def _batch(self, runs: Sequences, random: np.random.Generator) -> Batch:
        seed = int(random.integers(2**31))
        return Batch.of(torch.from_numpy(runs.padded()), self.item_keys, seed, self.nearest)


def info_nce(encoded: Tensor, rows: Tensor, count: int, group: WorkerGroup) -> Tensor:
    """Each of `count` views must find its twin among all the others, on any worker.

    `encoded` holds this worker's `rows`. Every worker gets the whole loss, and the gradient of its
    own rows.
    """
    everyone = encoded.new_zeros(count, encoded.shape[1]).index_copy_(0, rows, encoded.detach())
    everyone = group.add_up(everyone).index_copy(0, rows, encoded)
    scores = (everyone @ everyone.T).fill_diagonal_(-torch.inf)
    return F.cross_entropy(scores, torch.arange(count, device=scores.device) ^ 1)


def _packed(views: Views) -> Sequences:
    rows = views.items.flatten(0, 1).numpy()
    real = rows != PAD
    return Sequences.from_lengths(rows[real], real.sum(1))
