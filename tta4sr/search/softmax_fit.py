"""Newton's method for the weights of a softmax over sampled scores."""

import torch
from torch import Tensor

from tta4sr.search.sampled_scores import SampledScores

_PRIOR_PRECISION = 0.25  # keeps the weights finite when a part predicts every target
_MOST_STEPS = 30
_LEAST_PROGRESS = 0.02  # of the objective, which is a sum over requests


class Problem:
    """Maximises the sum over targets of (p^power - 1) / power, which at power 0 is log p.

    p is a target's probability, estimated from the sample. Weights go in and out as float64.
    """

    def __init__(self, sample: SampledScores) -> None:
        self.offsets, self.shares = sample.offsets, sample.shares
        # Only differences within a request matter, and float32 holds those best around zero.
        is_used = sample.offsets.isfinite()[..., None]
        means = sample.scores.mul_(is_used).sum(1, keepdim=True) / is_used.sum(1, keepdim=True)
        self.scores = sample.scores.sub_(means).mul_(is_used)
        spread = torch.linalg.vector_norm(self.scores, dim=(0, 1)).double() ** 2 / is_used.sum()
        self.prior = _PRIOR_PRECISION * spread.clamp(min=1e-6)

    def keep(self, parts: list[int]) -> None:
        self.scores, self.prior = self.scores[..., parts], self.prior[parts]

    def likeliest(self, start: Tensor | None = None) -> Tensor:
        return self._maximise(torch.zeros_like(self.prior) if start is None else start, 0)

    def best_by_root(self, start: Tensor) -> Tensor:
        return self._maximise(start, 0.5)

    def likeliest_scale(self, weights: Tensor) -> float:
        """The factor for `weights` that makes the targets likeliest, kept above zero."""
        blended = SampledScores(self.scores @ weights.float()[:, None], self.offsets, self.shares)
        return max(float(Problem(blended).likeliest()), 0.05)

    def uncertainty(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """At the best weights by sqrt(p): the curvature, and the covariance of the gradient."""
        gradients, curvature = self._derivatives(self._evaluate(weights, 0.5)[1], 0.5)
        return curvature, gradients.T @ gradients

    def _maximise(self, weights: Tensor, power: float) -> Tensor:
        value, logs = self._evaluate(weights, power)
        for _ in range(_MOST_STEPS):
            gradients, curvature = self._derivatives(logs, power)
            step = torch.linalg.solve(curvature, gradients.sum(0) - self.prior * weights)
            for _ in range(_MOST_STEPS):
                if (tried := self._evaluate(weights + step, power))[0] >= value - _LEAST_PROGRESS:
                    break
                step /= 2
            if not tried[0] > value:
                break
            weights, progress, (value, logs) = weights + step, tried[0] - value, tried
            if progress < _LEAST_PROGRESS:
                break
        return weights

    def _evaluate(self, weights: Tensor, power: float) -> tuple[float, Tensor]:
        """The objective, and each column's log probability."""
        logs = (self.scores @ weights.float()).add_(self.offsets).log_softmax(1)
        targets = logs[:, : self.shares.shape[1]].masked_fill(self.shares == 0, 0).double()
        merits = (targets * power).expm1() / power if power else targets
        return float((merits * self.shares).sum() - (self.prior * weights**2).sum() / 2), logs

    def _derivatives(self, logs: Tensor, power: float) -> tuple[Tensor, Tensor]:
        """Each request's gradient, and the curvature that is expected near the best weights.

        That is 1 - power times the likelihood's, weighted by p^power. It is never indefinite.
        """
        chances, targets = logs.exp(), self.shares.shape[1]
        pulls = self.shares * chances[:, :targets] ** power
        totals, means = pulls.sum(1, keepdim=True), (chances[:, None] @ self.scores)[:, 0]
        gradients = (pulls[:, None] @ self.scores[:, :targets])[:, 0] - totals * means
        curvature = self.prior.diag()
        pieces = (whole.split(128) for whole in (self.scores, means, chances * totals))
        for scores, mean, weight in zip(*pieces, strict=True):
            centred = (scores - mean[:, None]).mul_(weight.sqrt()[..., None]).flatten(0, 1)
            curvature += centred.T @ centred
        return gradients.double(), curvature * (1 - power)
