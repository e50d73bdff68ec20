"""An opaque model's answers to each history of one item, from asking it about every item once."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tta4sr.parts.model_tables.one_item import KEPT, Largest


class OpaqueAnswers:
    """What `OneItemAnswers` knows of P, without its vectors. P is never held whole."""

    def __init__(self, ask: Callable[[Tensor], Tensor], items: Tensor) -> None:
        """`ask` gives the [n, items] logits of [n, 1] histories. `items` counts from 0."""
        count, kept = len(items), min(KEPT + 1, len(items))
        zeros = torch.zeros(count, device=items.device)
        self.normalisers, self.own_logits, self.mean_logits = zeros.repeat(3, 1)
        self.log_means = zeros - torch.inf
        after, before = (zeros.new_full((count, kept), -torch.inf) for _ in range(2))
        successors, sources = (items.new_zeros(count, kept, dtype=torch.int32) for _ in range(2))
        for some in items.split(KEPT):
            logs = ask(some[:, None])
            self.mean_logits += logs.sum(0) / count
            self.own_logits[some] = logs.gather(1, some[:, None])[:, 0]
            self.normalisers[some] = logs.logsumexp(1)
            logs -= self.normalisers[some, None]
            self.log_means = self.log_means.logaddexp(logs.logsumexp(0) - math.log(count))
            values, columns = logs.topk(kept, sorted=False)
            after[some], successors[some] = values, columns.int()
            before, places = torch.cat([before, logs.T], 1).topk(kept, sorted=False)
            sources = torch.cat([sources, some.int().expand(count, -1)], 1).gather(1, places)
        self.likeliest_after = Largest(after, successors, zeros)
        self.likeliest_before = Largest(before, sources, zeros)
