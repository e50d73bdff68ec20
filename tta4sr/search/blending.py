"""Tunes the weights of a blend. Views are encoded once, and no gradient touches the model.

The weights are those under which the true next item is likeliest among each user's best candidates:
a small convex problem, so there is no grid, and no dependence on where it starts.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tta4sr.analysis.metrics import per_user
from tta4sr.data.dataset import Cases
from tta4sr.errors import InputError
from tta4sr.inference.budget import halving_on_overflow
from tta4sr.inference.engine import Engine
from tta4sr.inference.ranking import scores_at, top_items
from tta4sr.policy.rules import Rules
from tta4sr.policy.text import Part, Policy
from tta4sr.scores import Scores
from tta4sr.sequences import PAD

_MOST_USERS = 20_000
_RANDOM_RIVALS = 30
_CANDIDATES = 150
_PRIOR_PRECISION = 0.25  # keeps the weights finite when a part predicts every target
_BALANCES = (1, 0, 0.25, 0.5, 0.75, 1.5, 2, 3, -0.5, -1)
_LEAST_Z = 2.0  # a part stays only if its weight is this many standard errors from zero


@dataclass(frozen=True)
class _ScoredBatch:
    parts: list[Scores]
    exclusions: Scores
    targets: Tensor


@halving_on_overflow
@torch.inference_mode()
def fit_weights(engine: Engine, cases: Cases, policy: Policy, seed: int, rules: Rules) -> Policy:
    """`policy` with tuned weights, and without the parts that do not earn their place."""
    cases = cases.take(np.flatnonzero(cases.targets != PAD)[:_MOST_USERS])
    parts = [replace(part, weight=1.0) for part in policy.parts]
    batches = []
    for rows, requests in engine.batches(cases.histories, policy, seed):
        scores = [engine.part_scores(requests, part) for part in parts]
        exclusions = engine.exclusions(requests, policy, rules)
        batches.append(_ScoredBatch(scores, exclusions, engine.to_device(cases.targets[rows])))

    # Rough weights, from random rivals, tell which rivals matter.
    random = np.random.default_rng(seed)
    draws = [random.integers(engine.items, size=(len(s.targets), _RANDOM_RIVALS)) for s in batches]
    rough, _ = _solve(*_contests(engine, batches, list(map(engine.to_device, draws)), False))
    best = [_best_candidates(engine, batch, rough) for batch in batches]
    gaps, valid = _contests(engine, batches, best, True)

    kept = list(range(len(parts)))
    while True:
        weights, errors = _solve(gaps[..., kept], valid)
        weak = [
            (z, number)
            for z, number in zip((weights / errors).abs().tolist(), kept, strict=True)
            if z < _LEAST_Z and _may_go(parts[number], [parts[other] for other in kept])
        ]
        if not weak:
            break
        kept.remove(min(weak)[1])
    if len(kept) == 2:
        weights = _best_balance(gaps[..., kept], valid, weights)
    rounded = (float(f"{weight:z.3g}") for weight in weights.clamp(-1e6, 1e6).tolist())
    return Policy(tuple(replace(parts[n], weight=w) for n, w in zip(kept, rounded, strict=True)))


def _best_balance(gaps: Tensor, valid: Tensor, weights: Tensor) -> Tensor:
    """Two parts have one free ratio, which is cheap and safe to set by NDCG@10 itself.

    The control needs it: the likeliest prior can rank worse than no prior.
    """

    def ndcg(tried: Tensor) -> float:
        ranks = ((gaps @ tried >= 0) & valid).sum(1) + 1
        return float(per_user(ranks.numpy()).sum())

    return max((weights * torch.tensor([1, factor]) for factor in _BALANCES), key=ndcg)


def _may_go(part: Part, parts: list[Part]) -> bool:
    """The last view and the last evidence stay, so that a blend remains the kind that it was."""
    return sum(other.is_evidence == part.is_evidence for other in parts) > 1


def _best_candidates(engine: Engine, batch: _ScoredBatch, weights: Tensor) -> Tensor:
    blend = Scores(len(batch.targets), engine.items, engine.device)
    blend.add(batch.exclusions, 1)
    for scores, weight in zip(batch.parts, weights.tolist(), strict=True):
        blend.add(scores, weight)
    return top_items(blend, _CANDIDATES, engine.budget)[0]


def _contests(
    engine: Engine, batches: list[_ScoredBatch], rivals: list[Tensor], must_hold_target: bool
) -> tuple[Tensor, Tensor]:
    """[users, rivals, parts] of each rival's score minus the target's, and which rivals count."""
    every_gap, every_valid = [], []
    for batch, others in zip(batches, rivals, strict=True):
        items = torch.cat([batch.targets[:, None], others.clamp(min=0)], 1)
        is_open = scores_at(batch.exclusions, items, engine.budget) == 0
        is_target = others == batch.targets[:, None]
        users = is_open[:, 0] & is_target.any(1) if must_hold_target else is_open[:, 0]
        values = torch.stack([scores_at(part, items, engine.budget) for part in batch.parts], 2)
        every_gap.append((values[:, 1:] - values[:, :1])[users])
        every_valid.append((is_open[:, 1:] & ~is_target & (others != PAD))[users])
    if not sum(map(len, every_gap)):
        raise InputError(
            "no validation target is among the candidates, so there is nothing to tune"
        )
    return torch.cat(every_gap).cpu().double(), torch.cat(every_valid).cpu()


def _solve(gaps: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """Newton's method on the softmax likelihood. Returns the weights and their standard errors."""
    scales = gaps.square().mean((0, 1)).sqrt().clamp(min=1e-9)
    gaps = gaps / scales
    prior = _PRIOR_PRECISION * torch.eye(len(scales), dtype=gaps.dtype)

    def evaluate(weights: Tensor) -> tuple[float, Tensor]:
        logits = (gaps @ weights).masked_fill_(~valid, -torch.inf)
        totals = torch.logaddexp(logits.logsumexp(1), gaps.new_zeros(()))  # the target's gap is 0
        chances = (logits - totals[:, None]).exp_()
        return float(totals.sum() + weights @ prior @ weights / 2), chances

    weights = torch.zeros_like(scales)
    loss, chances = evaluate(weights)
    while True:
        weighted = gaps * chances[..., None]
        means = weighted.sum(1)
        hessian = weighted.flatten(0, 1).T @ gaps.flatten(0, 1) - means.T @ means + prior
        step = torch.linalg.solve(hessian, means.sum(0) + prior @ weights)
        while step.abs().max() > 1e-4 and (tried := evaluate(weights - step))[0] >= loss:
            step /= 2
        if not step.abs().max() > 1e-4:
            return weights / scales, hessian.inverse().diagonal().sqrt() / scales
        weights, (loss, chances) = weights - step, tried
