"""What an operator takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import torch
from torch import Tensor

from tta4sr.augment.randomness import GOLDEN, mix, unit
from tta4sr.sequences import PAD

_POSITION_STEP = 0x2545F4914F6CDD1D
_NEVER = torch.iinfo(torch.int64).max

Nearest = Callable[[Tensor], Tensor]  # items of any shape -> the nearest other item of each
F = TypeVar("F", bound=Callable[..., object])


@dataclass(frozen=True)
class Batch:
    """Whole histories, none empty, with the only randomness that an operator may use.

    A method's `draw` tells its uses apart: equal draws give equal values.
    """

    items: Tensor  # [users, 1, width], PAD on the left
    lengths: Tensor  # [users, 1, 1]
    ages: Tensor  # [width], 0 for the latest item
    keys: Tensor  # [users, 1, 1]
    nearest: Nearest
    is_key: Tensor | None = None  # like `items`, true at key interactions; if the policy needs it

    @classmethod
    def of(cls, items: Tensor, item_keys: Tensor, seed: int, nearest: Nearest) -> Self:
        """`items` is [users, width]. `item_keys` come from ids, so numbering does not matter."""
        items = items[:, None]
        real = items != PAD
        ages = torch.arange(items.shape[2] - 1, -1, -1, device=items.device)
        events = mix(item_keys[items] + (ages + (seed << 20)) * GOLDEN)
        keys = events.mul_(real).sum(2, keepdim=True)
        return cls(items, real.sum(2, keepdim=True), ages, keys, nearest)

    def view_keys(self, m: int, draw: int = 0) -> Tensor:
        """[users, m, 1] random int64."""
        views = torch.arange(draw << 20, (draw << 20) + m, device=self.keys.device)
        return mix(self.keys + views[:, None] * GOLDEN)

    def position_keys(self, m: int, draw: int = 0) -> Tensor:
        """[users, m, width] random int64. Padding does not shift them."""
        counters = torch.arange(draw << 20, (draw << 20) + m, device=self.keys.device)[:, None]
        return mix(self.keys + (counters * GOLDEN + (self.ages + 1) * _POSITION_STEP))

    def below(self, bounds: Tensor | int, m: int, draw: int = 0) -> Tensor:
        """[users, m, 1] random integers in 0..bound-1."""
        return (unit(self.view_keys(m, draw)) * bounds).long()

    def share(self, ratio: float) -> Tensor:
        """[users, 1, 1] floor(ratio n), in integers: in floats, 0.7 x 90 falls short of 63."""
        return self.lengths * round(ratio * 10**9) // 10**9

    def choose(self, counts: Tensor, m: int, draw: int = 0) -> Tensor:
        """[users, m, width], true at `counts` random real items in each view."""
        return self.lowest(self.position_keys(m, draw), counts)

    def lowest(self, priorities: Tensor, counts: Tensor) -> Tensor:
        """True at the `counts` real items with the lowest priority in each view."""
        never = torch.inf if priorities.is_floating_point() else _NEVER
        order = priorities.masked_fill(self.items == PAD, never).argsort(dim=2, stable=True)
        wanted = (self.ages.flip(0) < counts).expand_as(order)
        return torch.empty_like(order, dtype=torch.bool).scatter_(2, order, wanted)


@dataclass(frozen=True)
class Noise:
    """Uniform noise in [low, high], drawn from `keys` when the vectors that it goes on exist."""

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


def operator(function: F) -> F:
    """Mark `function(batch, **settings) -> Views`, so that a policy may name its import path."""
    function.is_tta4sr_operator = True  # type: ignore[attr-defined]
    return function
