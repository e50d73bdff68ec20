"""Views to hidden states: no padding is computed, and equal views are computed once."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tta4sr import kernels
from tta4sr.backbones.base import Backbone
from tta4sr.backbones.layout import Layout
from tta4sr.core.sequences import BLANK, PAD
from tta4sr.errors import InputError
from tta4sr.inference.noise import draw, item_keys
from tta4sr.inference.tf32 import without_tf32
from tta4sr.parts.views.batch import Noise, Views
from tta4sr.parts.views.randomness import GOLDEN, mix

if TYPE_CHECKING:
    from tta4sr.inference.compiled_encoding import CompiledEncoder


@dataclass(frozen=True)
class Encoded:
    states: Tensor  # [users, views, hidden]
    weights: Tensor  # [users, views], summing to 1 for each user

    @classmethod
    def join(cls, pieces: list[tuple[Tensor, Tensor]]) -> "Encoded":
        states, weights = pieces[0]
        if len(pieces) > 1:
            states, weights = (torch.cat(column, 1) for column in zip(*pieces, strict=True))
        return cls(states, weights / weights.sum(1, keepdim=True))

    def mean(self) -> Tensor:
        """Scores are linear in the state, so scoring this mean equals averaging the logits."""
        return (self.states * self.weights[..., None]).sum(1)


class Encoder:
    """The backbone's weights must not change once this has encoded."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    def __call__(self, views: Views, token_budget: int) -> tuple[Tensor, Tensor]:
        """[users, views, hidden] states and their [users, views] weights, 0 for an empty view."""
        shape, noise = views.items.shape[:2], views.input_noise
        if self.compiled:
            found, sizes = self.compiled(views.items.flatten(0, 1).numpy(), noise)
            states = torch.from_numpy(found.reshape(*shape, -1))
            weights = torch.from_numpy((sizes > 0).astype(np.float32).reshape(shape))
        else:
            states, lengths = _encode(self.backbone, views.items.flatten(0, 1), noise, token_budget)
            states, weights = states.unflatten(0, shape), (lengths > 0).view(shape).float()
        if views.hidden_noise:
            states += draw(views.hidden_noise, views.hidden_noise.keys, states.shape[2])
        return states, weights if views.weights is None else weights * views.weights.float()

    @cached_property
    def compiled(self) -> "CompiledEncoder | None":
        """Not for a subclass of a built-in backbone, which may have changed any step."""
        backbone: Any = self.backbone
        if "for_kernels" not in vars(type(backbone)) or not kernels.suit(backbone.table):
            return None
        from tta4sr.inference.compiled_encoding import CompiledEncoder  # needs Numba

        with torch.autocast("cpu", enabled=False):
            return CompiledEncoder(backbone, backbone.for_kernels())


def _encode(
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
        noise = replace(noise, keys=item_keys(noise, rows, lengths[rows], len(tokens)))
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
            noisy = draw(noise, noise.keys[start:stop], embedded.shape[1]).add_(embedded)
            embedded = noisy.to(embedded.dtype)
        layout = Layout(lengths[first:last], tokens.device)
        with nullcontext() if tokens.is_cpu else without_tf32():
            states.append(backbone.encode_packed(embedded, layout).float())
        first, start = last, stop
    if empty:
        states.insert(0, states[0].new_zeros(empty, states[0].shape[1]))
    return states[0] if len(states) == 1 else torch.cat(states)
