"""The evidence parts of a policy. Each adds its weighted scores to a batch's."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.augment.batch import Batch
from tta4sr.evidence.index import Index
from tta4sr.inference.scores import Scores, Sparse, product_table
from tta4sr.sequences import PAD

_LATEST = 50  # events of a history that count


class Evidence:
    """An index on the device, in the model's item numbers."""

    def __init__(self, index: Index, device: torch.device) -> None:
        def moved(name: str) -> Tensor:
            return torch.from_numpy(getattr(index, name)).to(device)

        self.popularity = moved("count").log1p()
        self.trend = moved("late_count").log1p()
        self.neighbours = moved("neighbours"), moved("neighbour_strengths")
        self.successors = moved("successors"), moved("successor_strengths")
        self.factors = moved("factors")
        self.factor_table = product_table(self.factors)


def popularity(evidence: Evidence, scores: Scores, batch: Batch, weight: float) -> None:
    scores.add_bias(evidence.popularity * weight)


def trend(evidence: Evidence, scores: Scores, batch: Batch, weight: float) -> None:
    scores.add_bias(evidence.trend * weight)


def cooccurrence(
    evidence: Evidence, scores: Scores, batch: Batch, weight: float, decay: float
) -> None:
    scores.terms.append(_Votes(*evidence.neighbours, *_latest(batch, decay), weight))


def transitions(
    evidence: Evidence, scores: Scores, batch: Batch, weight: float, decay: float
) -> None:
    scores.terms.append(_Votes(*evidence.successors, *_latest(batch, decay), weight))


def spectral(evidence: Evidence, scores: Scores, batch: Batch, weight: float, decay: float) -> None:
    items, recency = _latest(batch, decay)
    taste = F.embedding_bag(items, evidence.factors, per_sample_weights=recency, mode="sum")
    scores.add_product(F.normalize(taste).mul_(weight), evidence.factor_table)


def _latest(batch: Batch, decay: float) -> tuple[Tensor, Tensor]:
    """[users, width] items, and their weights: (place from the end)^-decay, and 0 for padding."""
    items = batch.items[:, 0, -_LATEST:]
    return items.clamp(min=0), (batch.ages[-_LATEST:] + 1.0).pow_(-decay) * (items != PAD)


@dataclass(frozen=True)
class _Votes:
    """The square root of the summed rows of a history's items, so that no one pair dominates."""

    neighbours: Tensor
    strengths: Tensor
    items: Tensor
    recency: Tensor
    weight: float

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int) -> None:
        items = self.items[rows]
        votes = F.embedding(items, self.strengths).mul_(self.recency[rows][..., None])
        voted = F.embedding(items, self.neighbours).long()
        sums = torch.zeros_like(tile)
        Sparse(voted.flatten(1), votes.flatten(1), len(self.neighbours)).add_to(
            sums, slice(None), start
        )
        tile.add_(sums.sqrt_(), alpha=self.weight)
