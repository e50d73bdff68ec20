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
from tta4sr.kernels.compiling import LANES
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Policy

_LIKELIEST, _FEWEST_RANDOM = 80, 72  # 200 of each find no better weights
_MOST_TARGETS = 32  # a larger basket is represented by a random sample of this many


@dataclass(frozen=True)
class SampledScores:
    """The first columns are the targets. Each column counts for exp(its offset) items."""

    scores: Tensor  # [requests, parts, columns]
    offsets: Tensor  # [requests, columns]; minus infinity where a column is unused
    shares: Tensor  # [requests, targets]: a request's weight of 1, split among its targets


def sample_scores(
    engine: Engine,
    groups: Iterable[tuple[Requests, CandidateMask]],
    sizes: np.ndarray,
    policy: Policy,
    weights: Tensor | None,
    seed: int,
) -> SampledScores:
    """The rivals are the likeliest items under `weights`, if given, and random others.

    `sizes` are those of the baskets of all `groups`.
    """
    random, size, filled = np.random.default_rng(seed), len(sizes), 0
    most = min(int(sizes.max(initial=1)), _MOST_TARGETS)
    draws = _FEWEST_RANDOM + -(most + _LIKELIEST + _FEWEST_RANDOM) % LANES  # for whole vectors
    columns = most + _LIKELIEST + draws
    shapes = (len(policy.parts), columns), (columns,), (most,)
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
            baskets = cases.baskets.take(rows)
            targets, shares = map(engine.to_device, _targets(baskets, most, random))
            rivals = torch.full((len(rows), _LIKELIEST + draws), PAD, device=engine.device)
            offsets = torch.zeros(rivals.shape, device=engine.device)
            if len(pool) <= rivals.shape[1]:
                rivals[:, : len(pool)] = engine.to_device(pool)
            else:
                drawn = engine.to_device(random.choice(pool, (len(rows), draws)))
                if weights is not None:
                    blend = engine.exclusions(requests, policy, rules)
                    for scores, weight in zip(parts, weights.tolist(), strict=True):
                        blend.add(scores, weight)
                    rivals[:, :_LIKELIEST] = top_items(blend, _LIKELIEST, engine.budget)[0]
                rivals[:, _LIKELIEST:] = drawn.masked_fill(
                    _among(drawn, rivals[:, :_LIKELIEST]), PAD
                )
                offsets[:, _LIKELIEST:] = math.log(len(pool) / draws)
            items = torch.cat([targets, rivals.masked_fill(_among(rivals, targets), PAD)], 1)
            offsets = F.pad(offsets, (most, 0)).masked_fill_(items == PAD, -torch.inf)
            offsets += scores_at(exclusions, items.clamp_(min=0), engine.budget)
            shares = shares * (offsets[:, :most] == 0)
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


def _targets(
    baskets: Sequences, most: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """[requests, most] items with PAD after them, and each one's share of its request."""
    owners = baskets.owners
    shuffled = baskets.values[np.lexsort((random.random(len(owners)), owners))]
    places = np.arange(len(owners)) - baskets.offsets[owners]
    items, kept = np.full((len(baskets), most), PAD), places < most
    items[owners[kept], places[kept]] = shuffled[kept]
    return items, (1 / baskets.lengths.clip(max=most)[:, None]).astype(np.float32)


def _among(items: Tensor, others: Tensor) -> Tensor:
    """Whether each item is in its own row of `others`."""
    others = others.sort(1)[0]
    places = torch.searchsorted(others, items.contiguous()).clamp_(max=others.shape[1] - 1)
    return others.gather(1, places) == items
