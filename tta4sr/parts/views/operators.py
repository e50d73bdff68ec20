"""The built-in operators. Each turns a batch of histories into views: altered copies of them.

TMask and TNoise are from Dang et al., "Data Augmentation as Free Lunch", SIGIR 2025, which compares
them with the classic operators of training-time augmentation. `m` is the number of views of every
history, and n is the history's length.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.core.durations import SECOND, duration_of
from tta4sr.core.sequences import BLANK, MASK, PAD
from tta4sr.parts.views.batch import Batch, Noise, Views
from tta4sr.parts.views.randomness import unit

_LAST = torch.iinfo(torch.int64).max
_KEY_SHARES = {"key_first": 1.0, "non_key_first": 0.0}


def original(batch: Batch, scope: str | None = None) -> Views:
    return Views(batch.items)


def tmask_r(
    batch: Batch, sigma: float, m: int, positions: str = "random", proportion: float = 0.5
) -> Views:
    """Remove floor(sigma n) random items."""
    return Views(_overwrite(batch, sigma, m, PAD, positions, proportion))


def tmask_b(
    batch: Batch, sigma: float, m: int, positions: str = "random", proportion: float = 0.5
) -> Views:
    """Zero the embeddings of floor(sigma n) random items."""
    return Views(_overwrite(batch, sigma, m, BLANK, positions, proportion))


def tnoise(batch: Batch, low: float, high: float, m: int, m_hidden: int) -> list[Views]:
    """Add uniform noise to the embeddings in m views, and to the hidden state in m_hidden more."""
    views = []
    if m:
        noise = Noise(low, high, batch.view_keys(m, draw=0)[..., 0])
        views.append(Views(batch.items.expand(-1, m, -1), input_noise=noise))
    if m_hidden:
        noise = Noise(low, high, batch.view_keys(m_hidden, draw=1)[..., 0])
        views.append(Views(batch.items.expand(-1, m_hidden, -1), hidden_noise=noise))
    return views


def mask(
    batch: Batch, ratio: float, m: int, positions: str = "random", proportion: float = 0.5
) -> Views:
    """Replace floor(ratio n) random items by the mask token."""
    return Views(_overwrite(batch, ratio, m, MASK, positions, proportion))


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
    chosen = _choose(batch, batch.share(ratio).clamp(min=1), m, positions, proportion)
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


def singles(batch: Batch, length: int, decay: float) -> Views:
    """Each of the latest `length` items alone, weighted by (place from the end)^-decay.

    Equal views are encoded once, so this costs little more than a table look-up.
    """
    items = batch.items[:, 0, -length:, None]
    return Views(items, ((batch.ages[-length:] + 1.0) ** -decay).expand(items.shape[:2]))


def prefix(batch: Batch) -> Views:
    """The history without its latest item, unless that is its only one."""
    return Views(batch.items.masked_fill((batch.ages == 0) & (batch.lengths > 1), PAD))


def reverse(batch: Batch, length: int) -> Views:
    """The latest `length` items, newest first."""
    return Views(batch.items[..., -length:].flip(2))


def session(batch: Batch, pause: str) -> Views:
    """The items since the last gap of more than `pause` between two events."""
    assert batch.seconds is not None
    ends_session = -batch.seconds.diff(append=batch.seconds[..., -1:]) > duration_of(pause) / SECOND
    return Views(batch.items.masked_fill(ends_session.flip(2).cumsum(2).flip(2) > 0, PAD))


def tmask_age(batch: Batch, sigma: float, power: float, m: int) -> Views:
    """Remove floor(sigma n) items, each drawn with odds of (1 + its age in seconds)^power."""
    assert batch.seconds is not None
    # The first to ring of exponential clocks with those rates are such a draw.
    rings = -(-unit(batch.position_keys(m))).log1p() / (1 + batch.seconds.double()) ** power
    counts = batch.share(sigma).minimum(batch.lengths - 1)
    return Views(batch.items.masked_fill(batch.lowest(rings, counts), PAD))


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


def _overwrite(
    batch: Batch, ratio: float, m: int, token: int, positions: str, proportion: float
) -> Tensor:
    """Write `token` over floor(ratio n) random items, but never over all."""
    counts = batch.share(ratio).minimum(batch.lengths - 1)
    return batch.items.masked_fill(_choose(batch, counts, m, positions, proportion), token)


def _choose(batch: Batch, counts: Tensor, m: int, positions: str, proportion: float) -> Tensor:
    """[users, m, width], true at `counts` items in each view.

    Unless `positions` is "random", it decides the share of key interactions (those marked as most
    important in their history) among them: all, none, or `proportion` if it is "fixed". When one
    kind runs out, the other makes up the count.
    """
    if positions == "random":
        return batch.choose(counts, m)
    assert batch.is_key is not None
    share = _KEY_SHARES.get(positions, proportion)
    # Counts are mostly 1 to 4. Rounded to the nearest, most proportions would be the same policy,
    # so each view rounds at random and the share holds on average.
    wanted = (counts.double() * share + unit(batch.view_keys(m, draw=2))).long().minimum(counts)
    key_count = batch.is_key.sum(2, keepdim=True)
    from_keys = wanted.clamp(counts - (batch.lengths - key_count), key_count)
    priorities = batch.position_keys(m)
    chosen = batch.lowest(priorities.masked_fill(~batch.is_key, _LAST), from_keys)
    return chosen | batch.lowest(priorities.masked_fill(batch.is_key, _LAST), counts - from_keys)
