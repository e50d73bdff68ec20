"""Tunes the weights of a blend, and drops the parts that earn none. No gradient touches the model.

A softmax over the blended scores gives each target a probability p, and the weights maximise the
mean of sqrt(p). The likelihood, the mean of log p, would spend its effort on hopeless targets.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from tta4sr.core.durations import duration_of
from tta4sr.data.protocol import Requests
from tta4sr.inference.engine import Engine, guarded_on_gpu
from tta4sr.kernels.fitting import blend, moments
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Part, Policy
from tta4sr.search.sampled_scores import SampledScores, sample_scores

_MOST_REQUESTS = 10_000
_ROUGH_REQUESTS = 1500
_LEAST_Z = 2**0.5  # standard errors from zero. Below it, a weight adds more noise than signal (AIC)
_LEAST_SHARE_OF_SPAN = 0.25  # that a part must show in validation
_CLEAR_WORTH, _CLEAR_WORTH_PER_REQUEST = 10, 0.02  # in log likelihood

_PRIOR_PRECISION = 0.25  # keeps the weights finite when a part predicts every target
_DEVIATIONS_PER_RANGE = 10  # at most, or the prior would not hold a part that few items have
_MOST_STEPS = 30
_CACHED = 16  # requests that are worked on at once
_LEAST_LOG = -50.0  # of a probability. A lower one would be subnormal in products, which is slow
_LEAST_PROGRESS = 0.02  # of the objective, which is a sum over requests

# Requests -> the groups of them that the engine can score at once, each with its rules.
Steps = Callable[[Requests], Iterable[tuple[Requests, CandidateMask]]]


class SoftmaxFit:
    """Newton's method for the weights of a softmax over sampled scores.

    It maximises the sum over targets of (p^power - 1) / power, which at power 0 is log p. p is a
    target's probability, estimated from the sample. Weights go in and out as float64.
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
        """Regularise each weight as if its part varied at least this much."""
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
        return max(float(SoftmaxFit(blended).likeliest()), 0.05)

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


@guarded_on_gpu
@torch.inference_mode()
def fit_weights(
    engine: Engine, cases: Requests, policy: Policy, seed: int, steps: Steps, is_tuned: bool = False
) -> Policy:
    """`policy` with tuned weights, and without the parts that do not matter. One that `is_tuned`
    starts from its own weights, and keeps its weak parts."""
    rough = torch.tensor([part.weight for part in policy.parts], dtype=torch.float64)
    parts = [replace(part, weight=1.0) for part in policy.parts]
    policy, order = Policy(tuple(parts)), np.random.default_rng(seed).permutation(len(cases))

    def sampled(most: int, weights: Tensor | None) -> SoftmaxFit:
        some = cases.take(np.sort(order[:most]))
        return SoftmaxFit(sample_scores(engine, steps(some), some.sizes, policy, weights, seed))

    if not is_tuned:  # rough weights, from random rivals, tell which rivals matter
        rough = sampled(_ROUGH_REQUESTS, None).likeliest()
    fit = sampled(_MOST_REQUESTS, rough)
    judged = _regularise_by_score_range(fit, parts, rough)
    fit.keep(judged)
    parts, weights = [parts[n] for n in judged], fit.best_by_root(fit.likeliest(rough[judged]))
    parts, weights = _without(_penalising_recent_events, fit, parts, weights)
    if not is_tuned:
        kept, weights = _without_weak_parts(parts, weights, *fit.uncertainty(weights))
        fit.keep(kept)
        parts, weights = [parts[number] for number in kept], fit.best_by_root(weights)
    parts, weights = _without_negative_model(fit, parts, weights)
    rounded = (float(f"{weight:z.3g}") for weight in weights.clamp(-1e6, 1e6).tolist())
    return Policy(tuple(replace(part, weight=w) for part, w in zip(parts, rounded, strict=True)))


def _regularise_by_score_range(fit: SoftmaxFit, parts: list[Part], start: Tensor) -> list[int]:
    """Regularise each weight by the range that its part's scores can have in serving, and return
    the parts that vary enough in validation to be judged.

    If no item is launched in validation, `novelty` is nearly 0, and any weight would fit until the
    next launch. A user's own part is taken to span 1, unless it clearly helps at its own scale.
    """
    spans = start.new_tensor([p.traits.span for p in parts])
    is_own = torch.tensor([part.is_evidence and part.is_users_own for part in parts])
    if is_own.any():
        least = max(_CLEAR_WORTH, _CLEAR_WORTH_PER_REQUEST * len(fit.shares))
        spans[is_own & (fit.worth(fit.likeliest(start)) < least)] = 1
    fit.allow_for(spans / 2)  # the most that scores within a span can deviate
    (judged,) = (fit.ranges >= _LEAST_SHARE_OF_SPAN * spans).nonzero(as_tuple=True)
    return judged.tolist() or [0]


def _without(
    fault: Callable[[list[Part], list[float]], list[int]],
    fit: SoftmaxFit,
    parts: list[Part],
    weights: Tensor,
) -> tuple[list[Part], Tensor]:
    """While some parts are at `fault`, drop the one with the lowest weight, and tune the rest."""
    while len(parts) > 1 and (faulty := fault(parts, weights.tolist())):
        worst = faulty[weights[faulty].argmin()]
        others = [n for n in range(len(parts)) if n != worst]
        fit.keep(others)
        parts, weights = [parts[n] for n in others], fit.best_by_root(weights[others])
    return parts, weights


def _penalising_recent_events(parts: list[Part], weights: list[float]) -> list[int]:
    """The parts of one kind, up to some half-life, whose weights sum to less than zero.

    In a calm period short and long half-lives nearly agree, so a fit may subtract the short one
    to cancel noise. That would bury whatever sells next.
    """
    half_lives = {
        n: duration_of(str(settings["half_life"]))
        for n, part in enumerate(parts)
        if not part.is_users_own and "half_life" in (settings := dict(part.settings))
    }
    for slowest, limit in sorted(half_lives.items(), key=itemgetter(1)):
        name = parts[slowest].name
        faster = [n for n, life in half_lives.items() if life <= limit and parts[n].name == name]
        if sum(weights[n] for n in faster) < 0:
            return faster
    return []


def _without_negative_model(
    fit: SoftmaxFit, parts: list[Part], weights: Tensor
) -> tuple[list[Part], Tensor]:
    """Nobody would ship a policy that ranks against the model. So drop `none` if its weight is
    negative, or the lowest view if the views' sum is, and tune the rest again.

    If the model's only remaining part has a negative weight, refit without it, then put it back.
    The search flips its sign. The weights are returned at their final scale.
    """
    last: dict[Part, float] = {}

    def fault(parts: list[Part], weights: list[float]) -> list[int]:
        views = [n for n, part in enumerate(parts) if part.asks_model]
        against = [n for n in views if parts[n].name == "none" and weights[n] < 0]
        if not against and sum(weights[n] for n in views) >= 0:
            return _penalising_recent_events(parts, weights)
        if len(views) == 1:
            last[parts[views[0]]] = weights[views[0]]
        return against or views

    parts, weights = _without(fault, fit, parts, weights)
    # Scaling changes no rank. At the likeliest scale, a score is a log probability plus a constant.
    scale = fit.likeliest_scale(weights)
    return [*last, *parts], torch.cat([weights.new_tensor([*last.values()]), weights]) * scale


def _without_weak_parts(
    parts: list[Part], weights: Tensor, curvature: Tensor, noise: Tensor
) -> tuple[list[int], Tensor]:
    """Drop the least certain weight, move the others to make up for it, and repeat.

    One part of the model and one of the log stay, so that a blend remains the kind that it was.
    """
    kept, pull = list(range(len(parts))), curvature @ weights
    while True:
        inverse = curvature[kept][:, kept].inverse()
        weights = inverse @ pull[kept]
        errors = (inverse @ noise[kept][:, kept] @ inverse).diagonal().sqrt()
        kinds = Counter(parts[number].is_evidence for number in kept)
        weak = [
            (z, number)
            for z, number in zip((weights / errors).abs().nan_to_num().tolist(), kept, strict=True)
            if z < _LEAST_Z and kinds[parts[number].is_evidence] > 1
        ]
        if not weak:
            return kept, weights
        kept.remove(min(weak)[1])
