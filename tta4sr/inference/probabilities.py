"""Scores for `average=probabilities`, where each view has a softmax of its own."""

import torch
from torch import Tensor

from tta4sr.inference.encoding import Encoded
from tta4sr.scores import Scores


class MeanProbability:
    """The log of the views' mean softmax. Logs, so that nothing underflows."""

    def __init__(
        self, encoded: Encoded, table: Tensor, bias: Tensor | None, in_model: int, tile_items: int
    ) -> None:
        self.views = [
            Scores(len(state), table.shape[1], table.device, {table: state}, bias)
            for state in encoded.states.unbind(1)
        ]
        self.log_weights = encoded.weights.log()
        self.in_model = in_model  # the softmax is over the model's own items
        self.tile_items = tile_items
        self.shifts: tuple[Tensor | slice, list[Tensor]] | None = None

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        if self.shifts is None or self.shifts[0] is not rows:  # once per block of users
            weights = self.log_weights[rows].unbind(1)
            pairs = zip(self.views, weights, strict=True)
            self.shifts = rows, [w - self._normaliser(view, rows, tile) for view, w in pairs]
        total, scratch = torch.full_like(tile, -torch.inf), torch.empty_like(tile)
        for view, shift in zip(self.views, self.shifts[1], strict=True):
            torch.logaddexp(total, view.fill(scratch, rows, start).add_(shift[:, None]), out=total)
        tile.add_(total, alpha=weight)

    def _normaliser(self, view: Scores, rows: Tensor | slice, like: Tensor) -> Tensor:
        sums = []
        for start in range(0, self.in_model, self.tile_items):
            scratch = like.new_empty(len(like), min(self.tile_items, self.in_model - start))
            sums.append(view.fill(scratch, rows, start).logsumexp(1))
        return torch.stack(sums).logsumexp(0)
