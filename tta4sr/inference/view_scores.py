"""The model's side of a policy: an operator's views, encoded and turned into scores."""

import torch
from torch import Tensor

from tta4sr.backbones.base import Backbone
from tta4sr.errors import InputError
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.encoding import Encoded, Encoder
from tta4sr.inference.requests import Requests, check_weights
from tta4sr.kernels.product_table import ProductTable
from tta4sr.parts.scores import Scores, with_mean_rows
from tta4sr.policy.text import Part


class ViewScorer:
    """A candidate that the model does not know scores the mean of those that it does."""

    def __init__(self, backbone: Backbone, candidates: Candidates) -> None:
        self.encoder, self.in_model = Encoder(backbone.eval()), candidates.in_model
        with torch.no_grad():
            table, bias = backbone.item_table(), backbone.item_bias()
        self.table = ProductTable(with_mean_rows(table, len(candidates)))
        self.device = table.device
        self.bias = None if bias is None else with_mean_rows(bias, len(candidates))
        # Bounds on the weights let one look at the hidden states rule out NaN in every score.
        self._largest_weight = _largest(self.table.rows)
        self._largest_bias = 0.0 if self.bias is None else _largest(self.bias)

    def encode(self, requests: Requests, part: Part, budget: Budget) -> Encoded:
        groups = requests.views(part)
        encoded = Encoded.join([self.encoder(views, budget.tokens) for views in groups])
        self.check_finite(_largest(encoded.states), part)
        check_weights(encoded.weights, part)
        if requests.is_blank is not None:
            encoded.states.masked_fill_(requests.is_blank[:, None, None], 0)
        return encoded

    def check_finite(self, largest_state: float, part: Part) -> None:
        largest_product = largest_state * self._largest_weight * self.table.rows.shape[1]
        if not largest_product * abs(part.weight) + self._largest_bias < 1e37:
            raise InputError(f"the model gives NaN or infinite scores under {part}")

    def add_to(self, scores: Scores, requests: Requests, part: Part, budget: Budget) -> None:
        encoded = self.encode(requests, part, budget)
        if part.average == "probabilities":
            sizes = self.in_model, budget.tile_items
            scores.add_term(MeanProbability(encoded, self.table, self.bias, *sizes))
            return
        scores.add_product(encoded.mean(), self.table)
        if self.bias is not None:
            scores.add_bias(self.bias)


class MeanProbability:
    """The log of the views' mean softmax. Logs, so that nothing underflows."""

    def __init__(
        self,
        encoded: Encoded,
        table: ProductTable,
        bias: Tensor | None,
        in_model: int,
        tile_items: int,
    ) -> None:
        self.views = [
            Scores(len(state), len(table.rows), state.device, {table: state}, bias)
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


def _largest(values: Tensor) -> float:
    """A bound on the magnitudes, or NaN if there is one."""
    low, high = values.aminmax()
    return abs(float(low)) + abs(float(high))
