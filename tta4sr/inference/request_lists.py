"""Lists that narrow the candidates of single requests, such as what is in stock."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tta4sr.core.sequences import Sequences
from tta4sr.parts.scores import Dense, Scores


@dataclass(frozen=True)
class RequestLists:
    """One entry per history, in candidate numbers."""

    excluded: Sequences
    allowed: Sequences
    is_limited: np.ndarray  # whether the request has an allow list at all

    def permitted(self, rows: np.ndarray, items: int) -> np.ndarray:
        """[rows, items] bools. An item on both lists is excluded."""
        mask = np.repeat(~self.is_limited[rows, None], items, 1)
        for lists, verdict in (self.allowed.take(rows), True), (self.excluded.take(rows), False):
            mask[lists.owners, lists.values] = verdict
        return mask

    def add_to(self, scores: Scores, rows: np.ndarray) -> None:
        """Minus infinity for what is not permitted. `scores` are those of the histories `rows`."""

        def penalties(block: Tensor | slice) -> Tensor:
            some = rows[block if isinstance(block, slice) else block.cpu().numpy()]
            mask = torch.from_numpy(self.permitted(some, scores.items)).to(scores.device)
            return torch.where(mask, 0.0, -torch.inf)

        scores.add_term(Dense(penalties))
