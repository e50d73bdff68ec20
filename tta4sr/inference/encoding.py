"""Views to hidden states in torch: no padding is computed, and equal views are computed once."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tta4sr.backbones.base import Backbone
from tta4sr.backbones.layout import Layout
from tta4sr.core.sequences import BLANK, PAD
from tta4sr.errors import InputError
from tta4sr.parts.views.batch import Noise
from tta4sr.parts.views.randomness import GOLDEN, mix, uniform_vectors


def encode_with_torch(
    backbone: Backbone, items: Tensor, noise: Noise | None, token_budget: int
) -> tuple[Tensor, Tensor]:
    """[views, width] items -> their states and lengths."""
    ages, kept = within_window(items, backbone.window)
    lengths = kept.sum(1)
    if noise:
        rows = copies = torch.arange(len(items), device=items.device)
    else:
        rows, copies = distinct_views(items, ages, kept, backbone.window)
    order = (lengths[rows] * len(items) + rows).argsort()
    rows = rows[order]
    tokens = items[rows].masked_select(kept[rows])
    if noise:
        noise = replace(noise, keys=noise_keys(noise, rows, lengths[rows], len(tokens)))
    computed = _encode_tokens(backbone, tokens, lengths[rows].cpu().numpy(), noise, token_budget)
    states = torch.empty_like(computed).index_copy_(0, order, computed).index_select(0, copies)
    return states, lengths


def within_window(items: Tensor, window: int) -> tuple[Tensor, Tensor]:
    """For [views, width] items: how many real ones follow each, and whether the model reads it."""
    real = items != PAD
    seen = real.cumsum(1)
    ages = (seen[:, -1:] - seen).clamp_(max=window)
    return ages, real.logical_and_(ages < window)


def distinct_views(items: Tensor, ages: Tensor, kept: Tensor, window: int) -> tuple[Tensor, Tensor]:
    """One row of each distinct view, and for every row the number of its distinct view."""
    codes = _age_codes(window, items.device)[ages]
    hashes = codes.mul_(items - (BLANK - 1)).mul_(kept).sum(1)
    distinct, copies = hashes.unique(return_inverse=True)
    numbers = torch.arange(len(items), device=items.device)
    return torch.empty_like(distinct).scatter_(0, copies, numbers), copies


@cache
def _age_codes(window: int, device: torch.device) -> Tensor:
    """Random odd multipliers: two different views share a hash with a chance near 2^-60."""
    return mix(torch.arange(1, window + 2, device=device) * GOLDEN) | 1


def _encode_tokens(
    backbone: Backbone, tokens: Tensor, lengths: np.ndarray, noise: Noise | None, budget: int
) -> Tensor:
    """Encode packed views, shortest first, a budget of tokens at a time. Empty views get zeros."""
    if not len(tokens):
        raise InputError("every view is empty; one item must survive")
    plain = bool(tokens.min() >= 0)
    ends = lengths.cumsum()
    first = empty = int(ends.searchsorted(0, "right"))
    start, states = 0, []
    while first < len(lengths):
        last = max(first + 1, int(ends.searchsorted(start + budget, "right")))
        stop = int(ends[last - 1])
        chunk = tokens[start:stop]
        embedded = backbone.embed(chunk) if plain else backbone.embed_tokens(chunk)
        if noise:
            noisy = draw_noise(noise, noise.keys[start:stop], embedded.shape[1]).add_(embedded)
            embedded = noisy.to(embedded.dtype)
        layout = Layout(lengths[first:last], tokens.device)
        states.append(backbone.encode_packed(embedded, layout).float())
        first, start = last, stop
    if empty:
        states.insert(0, states[0].new_zeros(empty, states[0].shape[1]))
    return states[0] if len(states) == 1 else torch.cat(states)


def noise_keys(noise: Noise, views: Tensor, lengths: Tensor, items: int) -> Tensor:
    """Keys for the `items` of these views, end to end. Views are numbered over all users.

    An item's noise depends on its view and its age.
    """
    owners = torch.repeat_interleave(lengths, output_size=items)
    ages = lengths.cumsum(0)[owners] - 1 - torch.arange(items, device=lengths.device)
    return noise.keys.flatten()[views][owners] + ages * (GOLDEN >> 7)


def draw_noise(noise: Noise, keys: Tensor, width: int) -> Tensor:
    return uniform_vectors(keys, width, noise.low, noise.high)
