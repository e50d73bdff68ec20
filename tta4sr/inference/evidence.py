"""The evidence parts of a policy. Each writes its scores into blank ones."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.augment.batch import Batch
from tta4sr.evidence.index import Index
from tta4sr.inference.scores import Scores, product_table, within
from tta4sr.sequences import PAD

_LATEST = 50  # events of a history that count
_TINY = 1e-20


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


def popularity(evidence: Evidence, scores: Scores, batch: Batch) -> None:
    scores.add_bias(evidence.popularity)


def trend(evidence: Evidence, scores: Scores, batch: Batch) -> None:
    scores.add_bias(evidence.trend)


def cooccurrence(evidence: Evidence, scores: Scores, batch: Batch, decay: float) -> None:
    scores.terms.append((_Votes(*evidence.neighbours, *_latest(batch, decay)), 1))


def transitions(evidence: Evidence, scores: Scores, batch: Batch, decay: float) -> None:
    scores.terms.append((_Votes(*evidence.successors, *_latest(batch, decay)), 1))


def spectral(evidence: Evidence, scores: Scores, batch: Batch, decay: float) -> None:
    items, recency = _latest(batch, decay)
    taste = F.embedding_bag(items, evidence.factors, per_sample_weights=recency, mode="sum")
    scores.add_product(F.normalize(taste), evidence.factor_table)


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

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        items = self.items[rows]
        votes = F.embedding(items, self.strengths).mul_(self.recency[rows][..., None])
        voted = F.embedding(items, self.neighbours).long()
        columns, votes = within(
            tile, start, voted.flatten(1), votes.flatten(1), len(self.neighbours)
        )
        # Only the voted cells are touched: each vote adds its share of the root of its cell's sum.
        sums = torch.empty_like(tile).scatter_(1, columns, _TINY).scatter_add_(1, columns, votes)
        tile.scatter_add_(1, columns, sums.gather(1, columns).rsqrt_().mul_(votes).mul_(weight))
