"""Each part's scores for a request's targets, and for rivals that stand for the whole catalogue."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.protocol import Requests
from tta4sr.errors import InputError
from tta4sr.inference.engine import Engine
from tta4sr.inference.ranking import scores_at, top_items
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Policy

_LIKELIEST, _RANDOM = 200, 200  # with _TARGETS, a multiple of the kernels' 16 lanes
_TARGETS = 32  # a larger basket is represented by a random sample of this many


@dataclass(frozen=True)
class SampledScores:
    """The first columns are the targets. Each column counts for exp(its offset) items."""

    scores: Tensor  # [requests, parts, columns]
    offsets: Tensor  # [requests, columns]; minus infinity where a column is unused
    shares: Tensor  # [requests, targets]: a request's weight of 1, split among its targets


def sample_scores(
    engine: Engine,
    groups: Iterable[tuple[Requests, CandidateMask]],
    size: int,
    policy: Policy,
    weights: Tensor | None,
    seed: int,
) -> SampledScores:
    """The rivals are the likeliest items under `weights`, if given, and random others.

    The `groups` hold `size` cases in all.
    """
    random, columns, filled = np.random.default_rng(seed), _TARGETS + _LIKELIEST + _RANDOM, 0
    shapes = (len(policy.parts), columns), (columns,), (_TARGETS,)
    # From NumPy, whose huge pages are faster to fill.
    sample = SampledScores(*(torch.from_numpy(np.empty((size, *s), np.float32)) for s in shapes))
    for cases, rules in groups:
        usable = engine.items if policy.reads_log else engine.candidates.in_model
        pool = (
            np.arange(usable) if rules.allowed is None else np.flatnonzero(rules.allowed[:usable])
        )
        for rows, requests in engine.batches(cases.histories, policy, seed) if len(pool) else ():
            parts = [engine.part_scores(requests, part) for part in policy.parts]
            exclusions = engine.exclusions(requests, policy, rules)
            targets, shares = map(engine.to_device, _targets(cases.baskets.take(rows), random))
            rivals = torch.full((len(rows), _LIKELIEST + _RANDOM), PAD, device=engine.device)
            offsets = torch.zeros(rivals.shape, device=engine.device)
            if len(pool) <= rivals.shape[1]:
                rivals[:, : len(pool)] = engine.to_device(pool)
            else:
                drawn = engine.to_device(random.choice(pool, (len(rows), _RANDOM)))
                if weights is not None:
                    blend = engine.exclusions(requests, policy, rules)
                    for scores, weight in zip(parts, weights.tolist(), strict=True):
                        blend.add(scores, weight)
                    rivals[:, :_LIKELIEST] = top_items(blend, _LIKELIEST, engine.budget)[0]
                rivals[:, _LIKELIEST:] = drawn.masked_fill(
                    _among(drawn, rivals[:, :_LIKELIEST]), PAD
                )
                offsets[:, _LIKELIEST:] = math.log(len(pool) / _RANDOM)
            items = torch.cat([targets, rivals.masked_fill(_among(rivals, targets), PAD)], 1)
            offsets = F.pad(offsets, (_TARGETS, 0)).masked_fill_(items == PAD, -torch.inf)
            offsets += scores_at(exclusions, items.clamp_(min=0), engine.budget)
            shares = shares * (offsets[:, :_TARGETS] == 0)
            (kept,) = shares.any(1).nonzero(as_tuple=True)
            own = slice(filled, filled := filled + len(kept))
            sample.offsets[own], sample.shares[own] = offsets[kept].cpu(), shares[kept].cpu()
            for number, scores in enumerate(parts):
                sample.scores[own, number] = (
                    scores_at(scores, items, engine.budget).index_select(0, kept).cpu()
                )
    if not filled:
        raise InputError(
            "no validation target is among the candidates, so there is nothing to tune"
        )
    return SampledScores(sample.scores[:filled], sample.offsets[:filled], sample.shares[:filled])


def _targets(baskets: Sequences, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """[requests, _TARGETS] items with PAD after them, and each one's share of its request."""
    owners = baskets.owners
    shuffled = baskets.values[np.lexsort((random.random(len(owners)), owners))]
    places = np.arange(len(owners)) - baskets.offsets[owners]
    items, kept = np.full((len(baskets), _TARGETS), PAD), places < _TARGETS
    items[owners[kept], places[kept]] = shuffled[kept]
    return items, (1 / baskets.lengths.clip(max=_TARGETS)[:, None]).astype(np.float32)


def _among(items: Tensor, others: Tensor) -> Tensor:
    """Whether each item is in its own row of `others`."""
    others = others.sort(1)[0]
    places = torch.searchsorted(others, items.contiguous()).clamp_(max=others.shape[1] - 1)
    return others.gather(1, places) == items
