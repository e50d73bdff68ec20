"""The model's side of a policy: an operator makes views of each history, the backbone encodes them,
and the mean of their states is scored against the item table. Also each item's nearest other item,
for the operators that substitute and insert.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tta4sr.backbones.base import Backbone
from tta4sr.backbones.opaque import Opaque
from tta4sr.backbones.working_copy import WorkingCopy
from tta4sr.core import plugins
from tta4sr.core.sequences import PAD
from tta4sr.errors import InputError
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.encoding import draw_noise, encode_with_torch, noise_keys, within_window
from tta4sr.inference.ranking import Tiles
from tta4sr.kernels import ops_for
from tta4sr.kernels.torch_ops import Ops
from tta4sr.parts.scores import Histories, ProductTable, Scores, with_mean_rows
from tta4sr.parts.views.batch import Batch, Noise, Views, is_repeatable
from tta4sr.policy.text import Part

if TYPE_CHECKING:
    from tta4sr.kernels.prefixes import CompiledEncoder

_MOST_HALVINGS = 60
_repeatable: set[object] = set()  # the cases in which a user's operator has proved repeatable


@dataclass(frozen=True)
class RequestBatch:
    """A batch of histories on the device."""

    histories: Tensor  # [users, width] candidate numbers, with PAD on the left
    known: Tensor  # the same without the items that the model does not know
    is_blank: Tensor | None  # [users], true where that leaves nothing
    budget: Budget
    for_operators: Callable[[], Batch]  # it hashes every history, so it is made only if needed
    seconds: Tensor | None  # like `histories`, from each event to the request
    of_kind: Callable[[str], "RequestBatch"]  # the same requests with only those events
    for_copy: Callable[[str], "RequestBatch"]  # the same as the working copy of a scope knows them

    def for_tables(self, part: Part) -> Histories:
        if not part.is_evidence:  # only evidence reads the items that the model does not know
            return Histories(self.known)
        if self.seconds is None or not (half_life := part.fade):
            return Histories(self.histories)
        # Far smaller shares would be subnormal, which is slow.
        shares = (self.seconds.double() / -half_life).clamp_(min=-_MOST_HALVINGS).exp2_().float()
        return Histories(self.histories, shares.masked_fill_(self.histories == PAD, 0))


class Operator:
    """The function of a part that makes views, with checks on what it returns."""

    def __init__(self, part: Part) -> None:
        self.part, self.function, self.is_users = part, plugins.load(part.path), part.is_users_own

    def __call__(self, requests: RequestBatch) -> list[Views]:
        if not self.part.augments and requests.is_blank is None:  # it needs no random numbers
            return [Views(requests.known[:, None])]
        batch = requests.for_operators()
        if self.is_users:
            self._check_repeatable(batch)
        return self._views(batch)

    def _views(self, batch: Batch) -> list[Views]:
        part = self.part
        with plugins.as_input_error(f"{part} raised") if self.is_users else nullcontext():
            made = self.function(batch, **dict(part.settings))
        groups = made if isinstance(made, list) else [made]
        for views in groups:
            if not isinstance(views, Views) or views.items.shape[:-2] != batch.items.shape[:1]:
                raise InputError(f"{part} must return Views with items of [users, views, width]")
            if views.items.is_floating_point():
                raise InputError(f"{part} must return Views whose items are integers")
        return groups

    def _check_repeatable(self, batch: Batch) -> None:
        """Once for each doubling of the length: a short history may leave nothing to chance."""
        part = self.part
        case = self.function, part.settings, batch.items.shape[2].bit_length()
        if case not in _repeatable and not is_repeatable(self._views, batch):
            raise InputError(
                f"{part} makes different views of one history at one seed, so what is served "
                "would not be what was judged; in place of torch's, NumPy's or Python's random "
                "numbers, use batch.choose, batch.below or batch.position_keys"
            )
        _repeatable.add(case)


def check_weights(weights: Tensor, part: Part) -> None:
    """`weights` are those of each user's views, divided by their sum."""
    if math.isfinite(weights.sum()):
        return
    if weights.isnan().any():
        raise InputError(f"{part} left a user without any view; one item must survive")
    raise InputError(f"{part} gave a user's views weights that sum to 0")


class Encoder:
    """Views to hidden states. The backbone's weights must not change once this has encoded."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    def __call__(self, views: Views, token_budget: int) -> tuple[Tensor, Tensor]:
        """[users, views, hidden] states and their [users, views] weights, 0 for an empty view."""
        shape, noise = views.items.shape[:2], views.input_noise
        items = views.items.flatten(0, 1)
        if self._compiled:
            drawing = self._drawing(items, noise) if noise else None
            found, sizes = self._compiled(items.numpy(), drawing)
            states = torch.from_numpy(found.reshape(*shape, -1))
            weights = torch.from_numpy((sizes > 0).astype(np.float32).reshape(shape))
        else:
            states, lengths = encode_with_torch(self.backbone, items, noise, token_budget)
            states, weights = states.unflatten(0, shape), (lengths > 0).view(shape).float()
        if hidden := views.hidden_noise:
            states += draw_noise(hidden, hidden.keys, states.shape[2])
        return states, weights if views.weights is None else weights * views.weights.float()

    def _drawing(self, items: Tensor, noise: Noise) -> Callable[[slice], np.ndarray]:
        """Draws the noise for a span of the views' items, as the kernels come to it."""
        assert self._compiled
        lengths, width = within_window(items, self.backbone.window)[1].sum(1), self._compiled.width
        keys = noise_keys(noise, torch.arange(len(items)), lengths, int(lengths.sum()))
        return lambda span: draw_noise(noise, keys[span], width).numpy()

    @cached_property
    def _compiled(self) -> "CompiledEncoder | None":
        """Not for a subclass of a built-in backbone, which may have changed any step."""
        own: Any = self.backbone
        backbone: Any = own.network if isinstance(own, WorkingCopy) else own
        if "for_kernels" not in vars(type(backbone)):
            return None
        if backbone.table.dtype != torch.float32 or not ops_for(backbone.table.device).is_compiled:
            return None
        from tta4sr.kernels.prefixes import CompiledEncoder  # needs Numba

        with torch.autocast("cpu", enabled=False):
            network = backbone.for_kernels()
        return CompiledEncoder(network, own.table, backbone.mask, backbone.window)


class ViewScorer:
    """A candidate that the model does not know scores the mean of those that it does."""

    def __init__(self, backbone: Backbone, candidates: Candidates) -> None:
        self.encoder, self.in_model = Encoder(backbone.eval()), candidates.in_model
        with torch.no_grad():
            table, bias = backbone.item_table(), backbone.item_bias()
        self.table = ProductTable(with_mean_rows(table, len(candidates)))
        self.device, self.ops = table.device, ops_for(table.device)
        self.bias = None if bias is None else with_mean_rows(bias, len(candidates))
        # Bounds on the weights let one look at the hidden states rule out NaN in every score.
        self._largest_weight = _largest(self.table.rows)
        self._largest_bias = 0.0 if self.bias is None else _largest(self.bias)

    def add_to(self, scores: Scores, requests: RequestBatch, operator: Operator) -> None:
        if operator.part.average == "probabilities":
            states, weights = self._encode(requests, operator)
            views = [
                Scores(scores.users, scores.items, scores.ops, {self.table: state}, self.bias)
                for state in states.unbind(1)
            ]
            tile_items = requests.budget.tile_items
            scores.add_term(MeanProbability(views, weights.log(), self.in_model, tile_items))
            return
        scores.add_product(self.mean_state(requests, operator), self.table)
        if self.bias is not None:
            scores.add_bias(self.bias)

    def mean_state(self, requests: RequestBatch, operator: Operator) -> Tensor:
        """Scores are linear in the state, so scoring this mean equals averaging the logits."""
        states, weights = self._encode(requests, operator)
        places = torch.arange(weights.numel(), device=self.device).view(weights.shape)
        return self.ops.sum_rows(states.flatten(0, 1), places, weights, is_unit=False)

    def _encode(self, requests: RequestBatch, operator: Operator) -> tuple[Tensor, Tensor]:
        """[users, views, hidden] states, and [users, views] weights that sum to 1 for each user."""
        part = operator.part
        groups = [self.encoder(views, requests.budget.tokens) for views in operator(requests)]
        states, weights = groups[0]
        if len(groups) > 1:
            states, weights = (torch.cat(column, 1) for column in zip(*groups, strict=True))
        largest_product = _largest(states) * self._largest_weight * self.table.rows.shape[1]
        if not largest_product * abs(part.weight) + self._largest_bias < 1e37:
            raise InputError(f"the model gives NaN or infinite scores under {part}")
        check_weights(weights := weights / weights.sum(1, keepdim=True), part)
        if requests.is_blank is not None:
            states.masked_fill_(requests.is_blank[:, None, None], 0)
        return states, weights


@dataclass
class MeanProbability:
    """The log of the views' mean softmax. Logs, so that nothing underflows."""

    views: list[Scores]
    log_weights: Tensor  # [users, views]
    in_model: int  # the softmax is over the model's own items
    tile_items: int
    shifts: tuple[Tensor | slice, list[Tensor]] | None = None  # for the latest block of users

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        if self.shifts is None or self.shifts[0] is not rows:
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


class NearestItems:
    """Found when first asked for, since all pairs of a large catalogue would take hours."""

    def __init__(self, backbone: Backbone, items: int, ops: Ops) -> None:
        self.ops, device = ops, ops.device
        self.opaque = backbone if isinstance(backbone, Opaque) else None
        if not self.opaque:
            with torch.no_grad():
                self.embeddings = backbone.embedding_table(items, device)
            self.table = ProductTable(self.embeddings)
        self.known = torch.full((items,), -1, device=device)
        self.seconds = 0.0  # spent on the search, which no one pass should be charged for

    @torch.inference_mode()
    def __call__(self, items: Tensor, budget: Budget) -> Tensor:
        """By the dot product of embeddings, or for an opaque model its best answer to the item
        alone. A catalogue's only item is its own nearest."""
        started, wanted = perf_counter(), items.clamp(min=0).to(self.known.device)
        missing = wanted[self.known[wanted] < 0].unique()
        for block in missing.split(budget.tile_users) if len(missing) else ():
            # One shape of product, so that a near-tie falls the same way in every batch.
            rows = torch.cat([block, block[:1].expand(budget.tile_users - len(block))])
            self.known[block] = self._search(rows, budget)[: len(block)]
        self.seconds += perf_counter() - started
        return self.known[wanted].to(items.device)

    def _search(self, items: Tensor, budget: Budget) -> Tensor:
        if self.opaque:
            alone = items[:, None]
            return self.opaque.scores(alone).scatter_(1, alone, -torch.inf).argmax(1)
        products = {self.table: self.embeddings[items]}
        tiles = Tiles(Scores(len(items), len(self.known), self.ops, products), budget)
        nearest, best = items, torch.full(items.shape, -torch.inf, device=items.device)
        for start in tiles.starts:
            tile = tiles.get(slice(0, len(items)), start)
            own = (items[:, None] - start).clamp(0, tile.shape[1] - 1)
            penalty = torch.where(own == items[:, None] - start, -torch.inf, 0.0)
            values, columns = tile.scatter_add_(1, own, penalty).max(1)
            nearest = torch.where(values > best, columns + start, nearest)
            best = best.maximum(values)
        return nearest
