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
from tta4sr.data.cases import Cases
from tta4sr.inference.budget import halving_on_overflow
from tta4sr.inference.engine import Engine
from tta4sr.parts.evidence.registry import EVIDENCE
from tta4sr.policy.rules import Rules
from tta4sr.policy.text import Part, Policy
from tta4sr.search.sampled_scores import sample_scores
from tta4sr.search.softmax_fit import Problem

_MOST_REQUESTS = 10_000
_ROUGH_REQUESTS = 1500
_LEAST_Z = 2**0.5  # standard errors from zero. Below it, a weight adds more noise than signal (AIC)
_LEAST_SHARE_OF_SPAN = 0.25  # that a part must show in validation
_CLEAR_WORTH, _CLEAR_WORTH_PER_REQUEST = 10, 0.02  # in log likelihood

# Cases -> the groups of them that the engine can score at once, each with its rules.
Steps = Callable[[Cases], Iterable[tuple[Cases, Rules]]]


@halving_on_overflow
@torch.inference_mode()
def fit_weights(
    engine: Engine, cases: Cases, policy: Policy, seed: int, steps: Steps, may_drop: bool = True
) -> Policy:
    """`policy` with tuned weights, and with `may_drop` without the parts that do not matter."""
    parts = [replace(part, weight=1.0) for part in policy.parts]
    policy, order = Policy(tuple(parts)), np.random.default_rng(seed).permutation(len(cases))

    def problem(most: int, weights: Tensor | None) -> Problem:
        groups = steps(cases.take(np.sort(order[:most])))
        return Problem(sample_scores(engine, groups, min(most, len(cases)), policy, weights, seed))

    # Rough weights, from random rivals, tell which rivals matter.
    rough = problem(_ROUGH_REQUESTS, None).likeliest()
    whole = problem(_MOST_REQUESTS, rough)
    judged = _hold_to_spans(whole, parts, rough)
    whole.keep(judged)
    parts, weights = [parts[n] for n in judged], whole.best_by_root(whole.likeliest(rough[judged]))
    parts, weights = _without(_against_fresh_events, whole, parts, weights)
    if may_drop:
        kept, weights = _without_weak_parts(parts, weights, *whole.uncertainty(weights))
        whole.keep(kept)
        parts, weights = [parts[number] for number in kept], whole.best_by_root(weights)
    parts, weights = _without_negative_model(whole, parts, weights)
    rounded = (float(f"{weight:z.3g}") for weight in weights.clamp(-1e6, 1e6).tolist())
    return Policy(tuple(replace(part, weight=w) for part, w in zip(parts, rounded, strict=True)))


def _hold_to_spans(problem: Problem, parts: list[Part], start: Tensor) -> list[int]:
    """Hold each weight by how far its part can vary later, and return the parts that validation
    can judge. With no launch in it, `novelty` is nearly 0, and any weight would do until the next.

    A user's own part is taken to span 1, unless it clearly helps at the scale that it has.
    """
    spans = start.new_tensor([EVIDENCE[p.name].span if p.name in EVIDENCE else 0 for p in parts])
    is_own = torch.tensor([part.is_evidence and part.is_users_own for part in parts])
    if is_own.any():
        least = max(_CLEAR_WORTH, _CLEAR_WORTH_PER_REQUEST * len(problem.shares))
        spans[is_own & (problem.worth(problem.likeliest(start)) < least)] = 1
    problem.allow_for(spans / 2)  # the most that scores within a span can deviate
    (judged,) = (problem.ranges >= _LEAST_SHARE_OF_SPAN * spans).nonzero(as_tuple=True)
    return judged.tolist() or [0]


def _without(
    fault: Callable[[list[Part], list[float]], list[int]],
    problem: Problem,
    parts: list[Part],
    weights: Tensor,
) -> tuple[list[Part], Tensor]:
    """While some parts are at `fault`, drop the one with the lowest weight, and tune the rest."""
    while len(parts) > 1 and (faulty := fault(parts, weights.tolist())):
        worst = faulty[weights[faulty].argmin()]
        others = [n for n in range(len(parts)) if n != worst]
        problem.keep(others)
        parts, weights = [parts[n] for n in others], problem.best_by_root(weights[others])
    return parts, weights


def _against_fresh_events(parts: list[Part], weights: list[float]) -> list[int]:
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
    problem: Problem, parts: list[Part], weights: Tensor
) -> tuple[list[Part], Tensor]:
    """Nobody would ship a policy that ranks against the model. So drop `none` if its weight is
    negative, or the lowest view if the views' sum is, and tune the rest again.

    The last view comes back with the weight that it had, for the search to deal with. The weights
    are returned at their final scale.
    """
    last: dict[Part, float] = {}

    def fault(parts: list[Part], weights: list[float]) -> list[int]:
        views = [n for n, part in enumerate(parts) if part.asks_model]
        against = [n for n in views if parts[n].name == "none" and weights[n] < 0]
        if not against and sum(weights[n] for n in views) >= 0:
            return _against_fresh_events(parts, weights)
        if len(views) == 1:
            last[parts[views[0]]] = weights[views[0]]
        return against or views

    parts, weights = _without(fault, problem, parts, weights)
    # Scaling changes no rank. At the likeliest scale, a score is a log probability plus a constant.
    scale = problem.likeliest_scale(weights)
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
