"""Chooses the items that an operator alters: at random, or by whether they are key
interactions, the ones marked as most important in their history."""

import torch
from torch import Tensor

from tta4sr.parts.views.batch import Batch
from tta4sr.parts.views.randomness import unit

_LAST = torch.iinfo(torch.int64).max
_KEY_SHARES = {"key_first": 1.0, "non_key_first": 0.0}


def choose(batch: Batch, counts: Tensor, m: int, positions: str, proportion: float) -> Tensor:
    """[users, m, width], true at `counts` items in each view.

    `positions` decides the share of key interactions among them: all, none, or `proportion` if it
    is "fixed". When one kind runs out, the other makes up the count.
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
