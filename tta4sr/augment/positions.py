"""Where an operator acts: anywhere, or by which interactions are key."""

import torch
from torch import Tensor

from tta4sr.augment.batch import Batch
from tta4sr.augment.randomness import unit

_LAST = torch.iinfo(torch.int64).max
_KEY_SHARES = {"key_first": 1.0, "non_key_first": 0.0}


def choose(batch: Batch, counts: Tensor, m: int, positions: str, proportion: float) -> Tensor:
    """As `Batch.choose`, with a share of the positions from the keys and the rest from the others.

    When one set runs out, the other makes up the count.
    """
    if positions == "random":
        return batch.choose(counts, m)
    assert batch.is_key is not None
    share = _KEY_SHARES.get(positions, proportion)
    # Counts are mostly 1 to 4. Rounded to the nearest, most proportions would be the same policy,
    # so each view rounds at random and the share holds on average.
    wanted = (counts.double() * share + unit(batch.view_keys(m, draw=2))).long().minimum(counts)
    keys = batch.is_key.sum(2, keepdim=True)
    from_keys = wanted.clamp(counts - (batch.lengths - keys), keys)
    priorities = batch.position_keys(m)
    chosen = batch.lowest(priorities.masked_fill(~batch.is_key, _LAST), from_keys)
    return chosen | batch.lowest(priorities.masked_fill(batch.is_key, _LAST), counts - from_keys)
