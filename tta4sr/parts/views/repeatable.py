"""Checks that a user's own operator always makes the same views of the same history.

It looks at the views, not at the global random states, which other threads may be drawing from.
"""

import random
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tta4sr.parts.views.batch import Batch, Views

_COPIES = _CALLS = 8


def is_repeatable(make_views: Callable[[Batch], list[Views]], batch: Batch) -> bool:
    """Tries copies of the batch's longest history. If they differ, the draws are undone."""
    rows, device = batch.lengths.argmax().repeat(_COPIES), batch.items.device
    by_user = {name: getattr(batch, name) for name in ("items", "lengths", "keys", "is_key")}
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
