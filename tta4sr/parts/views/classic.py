"""The classic operators of training-time augmentation, for use at test time.

Each makes `m` views (altered copies) of every history, and n is the history's length.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.core.sequences import MASK, PAD
from tta4sr.parts.views.batch import Batch, Views
from tta4sr.parts.views.positions import choose
from tta4sr.parts.views.randomness import unit
from tta4sr.parts.views.tmask import overwrite


def original(batch: Batch) -> Views:
    return Views(batch.items)


def mask(
    batch: Batch, ratio: float, m: int, positions: str = "random", proportion: float = 0.5
) -> Views:
    """Replace floor(ratio n) random items by the mask token."""
    return Views(overwrite(batch, ratio, m, MASK, positions, proportion))


def crop(batch: Batch, ratio: float, m: int) -> Views:
    """Keep a random run of max(1, floor(ratio n)) items."""
    inside = _random_run(batch, batch.share(ratio).clamp(min=1), m)
    return Views(batch.items.masked_fill(~inside, PAD))


def reorder(batch: Batch, ratio: float, m: int) -> Views:
    """Shuffle a random run of floor(ratio n) items."""
    inside = _random_run(batch, batch.share(ratio), m)
    # Items before the run sort first and items after it last, each side keeping its order.
    outside = torch.where(inside.cumsum(2) == 0, -1.0, 2.0)
    order = torch.where(inside, unit(batch.position_keys(m)), outside).argsort(dim=2, stable=True)
    return Views(batch.items.expand_as(order).gather(2, order))


def substitute(
    batch: Batch, ratio: float, m: int, positions: str = "random", proportion: float = 0.5
) -> Views:
    """Replace max(1, floor(ratio n)) random items by their nearest other item."""
    chosen = choose(batch, batch.share(ratio).clamp(min=1), m, positions, proportion)
    return Views(torch.where(chosen, batch.nearest(batch.items), batch.items))


def insert(batch: Batch, ratio: float, m: int) -> Views:
    """Put the nearest other item before each of max(1, floor(ratio n)) random items."""
    chosen = batch.choose(batch.share(ratio).clamp(min=1), m)
    inserted = torch.where(chosen, batch.nearest(batch.items), PAD)
    return Views(torch.stack([inserted, batch.items.expand_as(inserted)], 3).flatten(2))


def windows(batch: Batch, length: int) -> Views:
    """Every run of `length` items. A shorter history is its own only view."""
    runs = batch.items[:, 0].unfold(1, min(length, batch.items.shape[2]), 1)
    whole = runs[..., :1] != PAD
    whole[:, -1] = True
    return Views(runs.masked_fill(~whole, PAD))


def cmr(batch: Batch, ratio: float, m: int) -> Views:
    """Draw crop, mask or reorder for each view."""
    return one_of(batch, [(crop, ratio), (mask, ratio), (reorder, ratio)], m)


def cmrsi(batch: Batch, ratio: float, m: int) -> Views:
    """Draw crop, mask, reorder, substitute or insert for each view."""
    operators = crop, mask, reorder, substitute, insert
    return one_of(batch, [(operator, ratio) for operator in operators], m)


def one_of(
    batch: Batch, choices: Sequence[tuple[Callable[[Batch, float, int], Views], float]], m: int
) -> Views:
    """Each view comes from one (operator, ratio), drawn with equal chances."""
    drawn = batch.below(len(choices), m, draw=1)
    options = [operator(batch, ratio, m).items for operator, ratio in choices]
    width = max(option.shape[2] for option in options)
    items = batch.items.new_full((1, 1, width), PAD)
    for number, option in enumerate(options):
        widened = F.pad(option, (width - option.shape[2], 0), value=PAD)
        items = torch.where(drawn == number, widened, items)
    return Views(items)


def _random_run(batch: Batch, sizes: Tensor, m: int) -> Tensor:
    """[users, m, width], true at `sizes` consecutive items in each view."""
    newest = batch.below(batch.lengths - sizes + 1, m)
    return (batch.ages >= newest) & (batch.ages < newest + sizes)
