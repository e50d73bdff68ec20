"""An opaque model's side of a policy. Every view has a whole row of scores, so views are scored
only when a block of users is ranked, a few at a time, and each distinct one once."""

from collections import defaultdict
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.backbones.opaque import Opaque
from tta4sr.core.sequences import PAD
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.encoding import distinct_views, within_window
from tta4sr.inference.model_scores import Operator, RequestBatch, check_weights
from tta4sr.parts.scores import Dense, Scores
from tta4sr.parts.views.batch import Views
from tta4sr.policy.abilities import NO_EMBEDDINGS


class OpaqueScorer:
    """A candidate that the model does not know scores the mean of those that it does."""

    def __init__(self, backbone: Opaque, candidates: Candidates) -> None:
        self.backbone, self.device = backbone.eval(), backbone.numbers.device
        self.unknown = len(candidates) - candidates.in_model

    def add_to(self, scores: Scores, requests: RequestBatch, operator: Operator) -> None:
        part, groups = operator.part, operator(requests)
        if any(views.input_noise or views.hidden_noise for views in groups):
            raise InputError(f"{part.name} needs {NO_EMBEDDINGS}")
        items, weights = _joined(groups)
        check_weights(weights, part)
        if requests.is_blank is not None:
            weights.masked_fill_(requests.is_blank[:, None], 0)
        mean = partial(self._mean, as_probabilities=part.average == "probabilities")
        if len(items) <= requests.budget.tile_users:  # kept, for whoever reads the scores again
            whole = cache(partial(mean, items, weights))
            scores.add_term(Dense(lambda rows: whole()[rows]))
        else:
            scores.add_term(Dense(lambda rows: mean(items[rows], weights[rows])))

    def _mean(self, items: Tensor, weights: Tensor, as_probabilities: bool) -> Tensor:
        """[users, candidates], from [users, views, width] items and their weights."""
        users, places = weights.nonzero(as_tuple=True)
        # Probabilities are summed as doubles, so that small ones do not all become a tie at 0.
        kind = torch.float64 if as_probabilities else torch.float32
        total = weights.new_zeros(len(items), self.backbone.items + self.unknown, dtype=kind)
        views, copies = self._distinct(items[users, places])
        shares: list[defaultdict[int, float]] = [defaultdict(float) for _ in range(len(views))]
        entries = copies.tolist(), users.tolist(), weights[users, places].tolist()
        for view, user, weight in zip(*entries, strict=True):
            shares[view][user] += weight
        size, totals = self.backbone.histories_per_call, total.unbind()
        for start in range(0, len(views), size):
            rows = self._rows(views[start : start + size], as_probabilities)
            for row, own in zip(rows, shares[start : start + size], strict=True):
                for user, weight in own.items():  # row by row, which copies nothing
                    totals[user].add_(row, alpha=weight)
        return total.clamp_(min=1e-300).log_().float() if as_probabilities else total

    def _rows(self, views: Tensor, as_probabilities: bool) -> Tensor:
        known = rows = self.backbone.scores(views)
        if self.unknown:
            rows = torch.cat([known, known.mean(1, keepdim=True).expand(-1, self.unknown)], 1)
        return (
            (rows - known.logsumexp(1, keepdim=True)).double().exp_() if as_probabilities else rows
        )

    def _distinct(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct views, shortest first and with PAD on the left, and each one's place."""
        window = self.backbone.window
        ages, kept = within_window(views, window)
        rows, copies = distinct_views(views, ages, kept, window)
        order = kept[rows].sum(1).argsort(stable=True)
        views, kept = views[rows[order]], kept[rows[order]]
        kept_last = kept.argsort(dim=1, stable=True)[:, -window:]
        return views.gather(1, kept_last), order.argsort()[copies]


def _joined(groups: list[Views]) -> tuple[Tensor, Tensor]:
    """[users, views, width] items, and weights that sum to 1 for each user."""
    width, items, weights = max(views.items.shape[2] for views in groups), [], []
    for views in groups:
        items.append(F.pad(views.items, (width - views.items.shape[2], 0), value=PAD))
        counts = (views.items != PAD).any(2).float()
        weights.append(counts if views.weights is None else counts * views.weights)
    joined = torch.cat(weights, 1).float()
    return torch.cat(items, 1), joined / joined.sum(1, keepdim=True)
