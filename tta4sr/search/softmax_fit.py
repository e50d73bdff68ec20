"""Newton's method for the weights of a softmax over sampled scores."""

import torch
from torch import Tensor

from tta4sr.kernels.fitting import blend, moments
from tta4sr.search.sampled_scores import SampledScores

_PRIOR_PRECISION = 0.25  # keeps the weights finite when a part predicts every target
_DEVIATIONS_PER_RANGE = 10  # at most, or the prior would not hold a part that few items have
_MOST_STEPS = 30
_CACHED = 16  # requests that are worked on at once
_LEAST_LOG = -50.0  # of a probability. A lower one would be subnormal in products, which is slow
_LEAST_PROGRESS = 0.02  # of the objective, which is a sum over requests


class Problem:
    """Maximises the sum over targets of (p^power - 1) / power, which at power 0 is log p.

    p is a target's probability, estimated from the sample. Weights go in and out as float64.
    """

    def __init__(self, sample: SampledScores) -> None:
        self.offsets, self.shares = sample.offsets, sample.shares
        # Only differences within a request matter, and float32 holds those best around zero.
        is_used, self.scores = sample.offsets.isfinite()[:, None].float(), sample.scores
        spread = torch.zeros(self.scores.shape[1], dtype=torch.float64)
        for scores, used in zip(self.scores.split(_CACHED), is_used.split(_CACHED), strict=True):
            means = scores.mul_(used).sum(2, keepdim=True) / used.sum(2, keepdim=True)
            spread += scores.sub_(means).mul_(used).square().sum((0, 2))
        spread /= is_used.sum()
        # Of each part, the largest difference between two items of one request.
        self.ranges = (self.scores.amax(2) - self.scores.amin(2)).amax(0).double()
        self.prior = _PRIOR_PRECISION * spread.clamp(min=1e-6)
        self.allow_for(self.ranges / _DEVIATIONS_PER_RANGE)

    def allow_for(self, deviations: Tensor) -> None:
        """Hold each weight as if its part varied at least this much."""
        self.prior = self.prior.maximum(_PRIOR_PRECISION * deviations**2)

    def keep(self, parts: list[int]) -> None:
        self.scores = torch.from_numpy(self.scores.numpy().take(parts, 1))
        self.prior, self.ranges = self.prior[parts], self.ranges[parts]

    def likeliest(self, start: Tensor | None = None) -> Tensor:
        return self._maximise(torch.zeros_like(self.prior) if start is None else start, 0)

    def best_by_root(self, start: Tensor) -> Tensor:
        return self._maximise(start, 0.5)

    def likeliest_scale(self, weights: Tensor) -> float:
        """The factor for `weights` that makes the targets likeliest, kept above zero."""
        scores = self._blend(weights, torch.zeros_like(self.offsets))
        blended = SampledScores(scores[:, None], self.offsets, self.shares)
        return max(float(Problem(blended).likeliest()), 0.05)

    def worth(self, weights: Tensor) -> Tensor:
        """At the likeliest weights: about how much log likelihood the loss of each part costs."""
        _, curvature = self._derivatives(self._evaluate(weights, 0)[1], 0)
        return weights**2 / curvature.inverse().diagonal() / 2

    def uncertainty(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """At the best weights by sqrt(p): the curvature, and the covariance of the gradient.

        The prior adds to that, so that a weight which only the prior holds is not taken as certain.
        """
        gradients, curvature = self._derivatives(self._evaluate(weights, 0.5)[1], 0.5)
        return curvature, gradients.T @ gradients + self.prior.diag() / 4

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

    def _blend(self, weights: Tensor, offsets: Tensor) -> Tensor:
        given = self.scores, weights.float(), offsets
        return torch.from_numpy(blend(*(tensor.numpy() for tensor in given)))

    def _evaluate(self, weights: Tensor, power: float) -> tuple[float, Tensor]:
        """The objective, and each column's log probability."""
        logs = self._blend(weights, self.offsets).log_softmax(1)
        targets = logs[:, : self.shares.shape[1]].masked_fill(self.shares == 0, 0).double()
        merits = (targets * power).expm1() / power if power else targets
        return float((merits * self.shares).sum() - (self.prior * weights**2).sum() / 2), logs

    def _derivatives(self, logs: Tensor, power: float) -> tuple[Tensor, Tensor]:
        """Each request's gradient, and the curvature that is expected near the best weights.

        That is 1 - power times the likelihood's, weighted by p^power. It is never indefinite.
        """
        chances, targets = logs.clamp(min=_LEAST_LOG).exp_(), self.shares.shape[1]
        pulls = self.shares * chances[:, :targets] ** power
        given = self.scores, chances, (totals := pulls.sum(1))
        means, covariance = map(torch.from_numpy, moments(*(tensor.numpy() for tensor in given)))
        gradients = (self.scores[..., :targets] * pulls[:, None]).sum(2) - totals[:, None] * means
        return gradients.double(), (self.prior.diag() + covariance) * (1 - power)
