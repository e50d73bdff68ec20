"""Runs a policy on a model. Evaluation, the sweep and serving all score through here."""

from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import replace
from functools import cache, cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tta4sr import plugins
from tta4sr.augment.batch import Batch, Views
from tta4sr.augment.policy import NONE, Part, Policy
from tta4sr.backbones.model import Model
from tta4sr.errors import InputError
from tta4sr.evidence.index import Index
from tta4sr.hashing import text_keys
from tta4sr.inference.budget import Budget
from tta4sr.inference.devices import halving_on_overflow
from tta4sr.inference.encoding import Encoded, encode
from tta4sr.inference.evidence import Evidence
from tta4sr.inference.nearest import NearestItems
from tta4sr.inference.ranking import rank_targets, top_items
from tta4sr.inference.rules import Rules, miss_rank
from tta4sr.inference.scores import MeanProbability, Scores, Sparse, product_table
from tta4sr.inference.stored_keys import KeyedHistories
from tta4sr.sequences import PAD, Sequences

_load = cache(plugins.load)
_ALL_UNSEEN = Rules()


class Engine:
    """Histories and targets are in the model's item numbers. The weights must not change."""

    def __init__(
        self, model: Model, budget: Budget | None = None, index: Index | None = None
    ) -> None:
        self.model = model
        self.backbone = model.backbone.eval()
        with torch.no_grad():
            self.table = product_table(self.backbone.item_table().detach())
            bias = self.backbone.item_bias()
        self.bias = None if bias is None else bias.detach()
        self.items = self.table.shape[1]
        self.device = self.table.device
        if self.device.type == "cuda":  # cuDNN would round a GRU's products to ten bits
            torch.backends.cudnn.allow_tf32 = False
        self.budget = budget or Budget.for_device(self.device)
        self.item_keys = self.to_device(text_keys(model.catalogue.ids.to_pylist()))
        # Bounds on the weights let one look at the hidden states rule out NaN in every score.
        self._largest_weight = _largest(self.table if self.table.is_contiguous() else self.table.T)
        self._largest_bias = 0.0 if self.bias is None else _largest(self.bias)
        self._nearest: NearestItems | None = None
        # Freeing one large block teaches glibc to reuse such blocks, not fault each one in anew.
        torch.empty(31 * 2**20, dtype=torch.uint8)
        self.evidence = index and Evidence(index.aligned(model.catalogue.ids), self.device)

    @classmethod
    def load(
        cls,
        model: str,
        device: torch.device,
        evidence: str | None = None,
        batch_size: int | None = None,
    ) -> Self:
        budget = Budget.for_device(device)
        budget = replace(budget, users=batch_size or budget.users)
        return cls(Model.load(model, device), budget, Index.read(evidence) if evidence else None)

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @halving_on_overflow
    @torch.inference_mode()
    def ranks(
        self,
        histories: Sequences,
        targets: np.ndarray,
        policy: Policy = NONE,
        seed: int = 0,
        rules: Rules = _ALL_UNSEEN,
    ) -> np.ndarray:
        """Each target's rank from 1. A target of PAD, unknown to the model, is a miss."""
        ranks = np.full(len(targets), miss_rank(self.items), dtype=np.int32)
        for rows, batch in self.batches(histories, policy, seed):
            wanted = self.to_device(targets[rows].clip(min=0))
            scores = self.scores(batch, policy, rules)
            ranks[rows] = rank_targets(scores, wanted, self.budget).cpu().numpy()
        if (cold := histories.lengths == 0).any():
            popular = self._popular(rules)
            places = np.full(self.items, miss_rank(self.items))
            places[popular] = np.arange(1, len(popular) + 1)
            ranks[cold] = places[targets[cold]]
        ranks[targets == PAD] = miss_rank(self.items)
        return ranks

    @halving_on_overflow
    @torch.inference_mode()
    def top(
        self,
        histories: Sequences,
        k: int,
        policy: Policy = NONE,
        seed: int = 0,
        rules: Rules = _ALL_UNSEEN,
    ) -> tuple[np.ndarray, np.ndarray]:
        """[users, min(k, items)] items and scores, with PAD where the candidates ran out.

        An empty history gets the most popular items, scored by their training counts.
        """
        k = min(k, self.items)
        items = np.full((len(histories), k), PAD)
        values = np.full((len(histories), k), -np.inf, dtype=np.float32)
        for rows, batch in self.batches(histories, policy, seed):
            found = top_items(self.scores(batch, policy, rules), k, self.budget)
            items[rows], values[rows] = (tensor.cpu().numpy() for tensor in found)
        if (cold := histories.lengths == 0).any():
            popular = self._popular(rules)[:k]
            items[cold, : len(popular)] = popular
            values[cold, : len(popular)] = self.model.catalogue.counts[popular]
        return items, values

    @halving_on_overflow
    @torch.inference_mode()
    def similarities(self, histories: Sequences, policy: Policy, seed: int = 0) -> np.ndarray:
        """Each user's cosine between the mean of the views and the original; NaN without views."""
        cosines = np.full(len(histories), np.nan, dtype=np.float32)
        for rows, batch in self.batches(histories, policy, seed) if policy.views else ():
            mean = sum(self.encode(batch, part).mean() * part.weight for part in policy.views)
            original = self.encode(batch, NONE.parts[0]).mean()
            cosines[rows] = torch.cosine_similarity(torch.as_tensor(mean), original).cpu().numpy()
        return cosines

    def batches(
        self, histories: Sequences, policy: Policy, seed: int
    ) -> Iterator[tuple[np.ndarray, Batch]]:
        copies = max(part.copies for part in policy.parts)
        if not isinstance(histories, KeyedHistories):
            policy.check_needs_no_keys()
        for rows in self.budget.batches(histories.lengths, copies):
            taken = histories.take(rows)
            batch = Batch.of(self.to_device(taken.padded()), self.item_keys, seed, self.nearest)
            if isinstance(taken, KeyedHistories) and policy.needs_keys:
                batch = replace(batch, is_key=self.to_device(taken.padded_flags())[:, None])
            yield rows, batch

    def encode(self, batch: Batch, part: Part) -> Encoded:
        try:
            made = _load(part.path)(batch, **dict(part.settings))
        except Exception as error:
            if part.name != part.path:
                raise
            raise InputError(f"{part} raised {type(error).__name__}: {error}") from error
        groups = made if isinstance(made, list) else [made]
        for views in groups:
            if not isinstance(views, Views) or views.items.shape[:-2] != batch.items.shape[:1]:
                raise InputError(f"{part} must return Views with items of [users, views, width]")
        encoded = Encoded.join([encode(self.backbone, v, self.budget.tokens) for v in groups])
        reach = _largest(encoded.states) * self._largest_weight * len(self.table)
        if not reach * abs(part.weight) + self._largest_bias < 1e37:
            raise InputError(f"the model gives NaN or infinite scores under {part}")
        if encoded.weights.isnan().any():
            raise InputError(f"{part} left a user without any view; one item must survive")
        return encoded

    def scores(self, batch: Batch, policy: Policy, rules: Rules) -> Scores:
        scores = self.exclusions(batch, rules)
        for part in policy.parts:
            scores.add(self.part_scores(batch, part), part.weight)
        return scores

    def part_scores(self, batch: Batch, part: Part) -> Scores:
        """Before the part's weight."""
        scores = Scores(len(batch.items), self.items, self.device)
        if part.is_evidence:
            if self.evidence is None:
                raise InputError(f"{part.name} needs an evidence index")
            _load(part.path)(self.evidence, scores, batch, **dict(part.settings))
        elif part.average == "logits":
            scores.add_product(self.encode(batch, part).mean(), self.table)
            scores.bias = self.bias
        else:
            arguments = self.table, self.bias, self.budget.tile_items
            scores.terms.append((MeanProbability(self.encode(batch, part), *arguments), 1))
        return scores

    def exclusions(self, batch: Batch, rules: Rules) -> Scores:
        """Minus infinity for what may not be recommended, and 0 for the rest."""
        scores = Scores(len(batch.items), self.items, self.device)
        if rules.allowed is not None:
            scores.add_bias(torch.where(self.to_device(rules.allowed), 0.0, -torch.inf))
        if not rules.keep_seen:
            seen = batch.items[:, 0]
            penalties = torch.where(seen == PAD, 0.0, -torch.inf)
            scores.terms.append((Sparse(seen.clamp(min=0), penalties, self.items), 1))
        return scores

    def nearest(self, items: Tensor) -> Tensor:
        self._nearest = self._nearest or NearestItems(self.model.backbone, self.items, self.device)
        return self._nearest(items, self.budget)

    @property
    def setup_seconds(self) -> float:
        """Time so far on work that is done once, whatever the number of passes."""
        return self._nearest.seconds if self._nearest else 0.0

    def in_bfloat16(self) -> Self:
        """Only the encoder is rounded. Scores stay in float32, or they would be full of ties."""
        rounded = copy(self)
        rounded.backbone = deepcopy(self.backbone).bfloat16().eval()
        return rounded

    def _popular(self, rules: Rules) -> np.ndarray:
        order = self._by_popularity
        return order if rules.allowed is None else order[rules.allowed[order]]

    @cached_property
    def _by_popularity(self) -> np.ndarray:
        return np.argsort(-self.model.catalogue.counts.astype(np.int64), kind="stable")


def _largest(values: Tensor) -> float:
    """A bound on the magnitudes, or NaN if there is one."""
    low, high = values.aminmax()
    return abs(float(low)) + abs(float(high))
