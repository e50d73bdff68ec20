"""What an operator takes (a batch of histories) and returns (views: altered copies of them), and
a check that a user's own always makes the same views of the same history."""

import random
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tta4sr.core.kinds import kind_codes
from tta4sr.core.sequences import CONTEXT, PAD
from tta4sr.errors import InputError
from tta4sr.parts.views.randomness import GOLDEN, mix, unit

_POSITION_STEP = 0x2545F4914F6CDD1D
_LAST = torch.iinfo(torch.int64).max
_COPIES = _CALLS = 8  # in the check that an operator is repeatable
_BY_USER = "items", "lengths", "keys", "is_key", "seconds", "kinds"

Nearest = Callable[[Tensor], Tensor]  # items of any shape -> the nearest other item of each


@dataclass(frozen=True)
class Batch:
    """Whole histories, none empty, and the random numbers for making `m` views of each.

    An operator must take its random numbers from here, so that a user's views do not depend on
    the rest of the batch. Calling a method twice gives the same numbers; for independent ones,
    pass another `draw`.
    """

    items: Tensor  # [users, 1, width], PAD on the left
    lengths: Tensor  # [users, 1, 1]
    ages: Tensor  # [width], 0 for the latest item
    keys: Tensor  # [users, 1, 1], a hash of the seed and the history: the source of randomness
    nearest: Nearest
    is_key: Tensor | None = None  # like `items`, true at the key (most important) interactions
    seconds: Tensor | None = None  # like `items`, from each event to the request
    kinds: Tensor | None = None  # like `items`, as `kind_codes`
    embed: Callable[[Tensor], Tensor] | None = None  # items of any shape -> their embeddings

    @classmethod
    def of(cls, items: Tensor, item_keys: Tensor, seed: int, nearest: Nearest) -> Self:
        """`items` is [users, width]. `item_keys` are hashes of the ids, so renumbering is safe."""
        items = items[:, None]
        real = items != PAD
        ages = torch.arange(items.shape[2] - 1, -1, -1, device=items.device)
        events = mix(item_keys[items] + (ages + (seed << 20)) * GOLDEN)
        keys = events.mul_(real).sum(2, keepdim=True)
        return cls(items, real.sum(2, keepdim=True), ages, keys, nearest)

    def is_kind(self, name: str) -> Tensor:
        """Like `items`, true at the events of this kind."""
        if self.kinds is None:
            raise InputError('an operator that reads kinds needs @operator(needs=["kinds"])')
        return self.kinds == kind_codes([name]).item()

    def view_keys(self, m: int, draw: int = 0) -> Tensor:
        """[users, m, 1] random int64."""
        views = torch.arange(draw << 20, (draw << 20) + m, device=self.keys.device)
        return mix(self.keys + views[:, None] * GOLDEN)

    def position_keys(self, m: int, draw: int = 0) -> Tensor:
        """[users, m, width] random int64. An item gets the same one however it is padded."""
        counters = torch.arange(draw << 20, (draw << 20) + m, device=self.keys.device)[:, None]
        return mix(self.keys + (counters * GOLDEN + (self.ages + 1) * _POSITION_STEP))

    def below(self, bounds: Tensor | int, m: int, draw: int = 0) -> Tensor:
        """[users, m, 1] random integers in 0..bound-1."""
        return (unit(self.view_keys(m, draw)) * bounds).long()

    def share(self, ratio: float) -> Tensor:
        """[users, 1, 1] floor(ratio x length). Uses integers: in floats, 0.7 x 90 is below 63."""
        return self.lengths * round(ratio * 10**9) // 10**9

    def choose(self, counts: Tensor, m: int, draw: int = 0) -> Tensor:
        """[users, m, width], true at `counts` random real items in each view."""
        return self.lowest(self.position_keys(m, draw), counts)

    def lowest(self, priorities: Tensor, counts: Tensor) -> Tensor:
        """True at the `counts` real items with the lowest priority in each view."""
        last = torch.inf if priorities.is_floating_point() else _LAST
        order = priorities.masked_fill(self.items == PAD, last).argsort(dim=2, stable=True)
        wanted = (self.ages.flip(0) < counts).expand_as(order)
        return torch.empty_like(order, dtype=torch.bool).scatter_(2, order, wanted)


@dataclass(frozen=True)
class Noise:
    """Uniform noise in [low, high]. `keys` seed it; it is drawn only when a view is encoded."""

    low: float
    high: float
    keys: Tensor  # [users, views]


@dataclass(frozen=True)
class Views:
    """`items` is [users, views, width], oldest first, and may hold MASK and BLANK.

    PAD may stand anywhere and is skipped, so an operator removes an item by writing PAD over it.
    A view of nothing but PAD does not count, which lets users have different numbers of views.
    """

    items: Tensor
    weights: Tensor | None = None  # [users, views]; equal if None
    input_noise: Noise | None = None  # on every item's embedding
    hidden_noise: Noise | None = None  # on the encoded vector


def operator(
    function: Callable[..., object] | None = None, *, needs: Collection[str] = ()
) -> Callable[..., Any]:
    """Mark `function(batch, **settings) -> Views`, so that a policy may name its import path.

    `needs` lists what it reads beside the items: "times", "kinds" or "embeddings".
    """
    if not {*needs} <= {*CONTEXT, "embeddings"}:
        raise InputError(f"`needs` is a list of times, kinds or embeddings, not {needs!r:.60}")
    if function is None:
        return partial(operator, needs=needs)
    vars(function).update(is_tta4sr_operator=True, tta4sr_needs=tuple(needs))
    return function


def is_repeatable(make_views: Callable[[Batch], list[Views]], batch: Batch) -> bool:
    """Tries copies of the batch's longest history. If they differ, the draws are undone.

    It looks at the views, not at the global random states, which other threads may be drawing from.
    """
    rows, device = batch.lengths.argmax().repeat(_COPIES), batch.items.device
    by_user = {name: getattr(batch, name) for name in _BY_USER}
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        if device.type == "cuda":
            restore.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(device), device)
        found = set()
        for _ in range(_CALLS):
            copies = {name: given[rows] for name, given in by_user.items() if given is not None}
            tensors = [t for views in make_views(replace(batch, **copies)) for t in _tensors(views)]
            flat = [tensor.cpu().numpy() for tensor in tensors]
            found |= {b"".join(one[row].tobytes() for one in flat) for row in range(_COPIES)}
        if len(found) == 1:
            restore.pop_all()
    return len(found) == 1


def _tensors(views: Views) -> list[Tensor]:
    noises = [noise.keys for noise in (views.input_noise, views.hidden_noise) if noise]
    if views.weights is None:
        return [views.items, *noises]
    # Rounded, since a float's last digit may depend on its place in the batch.
    return [views.items, *noises, views.weights.half().expand(views.items.shape[:2])]
