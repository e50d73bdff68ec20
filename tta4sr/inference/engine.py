"""Runs a policy on a model. Evaluation, the sweep and serving all score through here."""

from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tta4sr.backbones.card import ModelCard
from tta4sr.backbones.model import Model
from tta4sr.backbones.opaque import Opaque
from tta4sr.core.hashing import hash_ids
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.key_labels import LabelledHistories
from tta4sr.inference.budget import Budget, halving_on_overflow
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.encoding import Encoder
from tta4sr.inference.loaded_answers import LoadedAnswers
from tta4sr.inference.loaded_index import LoadedIndex
from tta4sr.inference.nearest import NearestItems
from tta4sr.inference.opaque_scores import OpaqueScorer
from tta4sr.inference.ranking import as_matrix, rank_baskets, rank_targets, top_items
from tta4sr.inference.request_lists import RequestLists
from tta4sr.inference.requests import Requests
from tta4sr.inference.view_scores import ViewScorer
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.model_tables.table_file import TableFile
from tta4sr.parts.scores import Excluded, Scores
from tta4sr.parts.views.batch import Batch
from tta4sr.policy.rules import Rules
from tta4sr.policy.text import NONE, Part, Policy

_ALL_UNSEEN = Rules()
_HELD_TILES = 5  # the room for scores that several seeds share


class Engine:
    """Histories and targets are numbers of `candidates`, by default the model's own items.

    The weights must not change while the engine is in use.
    """

    def __init__(
        self,
        model: Model,
        budget: Budget | None = None,
        index: Index | None = None,
        candidates: Candidates | None = None,
    ) -> None:
        self.model = model
        self.candidates = candidates or Candidates.of(model.catalogue)
        self.items = len(self.candidates)
        self.scorer = (
            OpaqueScorer(model.backbone, self.candidates)
            if isinstance(model.backbone, Opaque)
            else ViewScorer(model.backbone, self.candidates)
        )
        self.device = self.scorer.device
        self.index = LoadedIndex(index, self.candidates, self.device)
        self.answers = LoadedAnswers(model.backbone, self.candidates, self.device)
        self.budget = budget or Budget.for_device(self.device)
        self._item_hashes = self.to_device(hash_ids(model.catalogue.ids.to_pylist()))
        self.spared_seconds = 0.0  # that seeds would have spent on work which they shared
        self._nearest: NearestItems | None = None
        # Freeing one large block teaches glibc to reuse such blocks, not fault each one in anew.
        torch.empty(31 * 2**20, dtype=torch.uint8)

    @classmethod
    def load(
        cls,
        model: str,
        device: torch.device,
        index: str | None = None,
        users: int | None = None,
        candidates: Candidates | None = None,
        answers: str | None = None,
    ) -> Self:
        """From a MODEL folder, and files of evidence and answers. `users` is a batch's most."""
        budget = Budget.for_device(device)
        budget = replace(budget, users=users or budget.users)
        evidence = Index.read(index) if index else None
        engine = cls(Model.load(model, device), budget, evidence, candidates)
        if answers:
            engine.answers.file = TableFile(answers, ModelCard.open(model).fingerprint)
        return engine

    @property
    def views(self) -> ViewScorer:
        """For work on the model's own vectors, which an opaque model does not show."""
        assert isinstance(self.scorer, ViewScorer)
        return self.scorer

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def ranks(
        self,
        histories: Sequences,
        targets: np.ndarray | Sequences,
        policy: Policy = NONE,
        seed: int = 0,
        rules: Rules = _ALL_UNSEEN,
    ) -> np.ndarray:
        """Each target's rank from 1, for one target per history or a basket of them.

        A target of PAD, which is no candidate, is a miss.
        """
        return self.ranks_by_seed(histories, targets, policy, [seed], rules)[0]

    @halving_on_overflow
    @torch.inference_mode()
    def ranks_by_seed(
        self,
        histories: Sequences,
        targets: np.ndarray | Sequences,
        policy: Policy,
        seeds: Sequence[int],
        rules: Rules,
    ) -> np.ndarray:
        """[seeds, targets]. The same ranks as from `ranks`, with less work."""
        baskets = targets if isinstance(targets, Sequences) else Sequences.of_one(targets)
        items, miss = baskets.values, self.candidates.miss
        places = Sequences(np.arange(len(items)), baskets.offsets)
        ranks = np.full((len(seeds), len(items)), miss, dtype=np.int32)
        for rows, run, scores in self._scores_by_seed(histories, policy, seeds, rules):
            own = places.take(rows)
            wanted = replace(own, values=items[own.values].clip(min=0))
            if len(own.values) == len(rows):
                found = rank_targets(scores, self.to_device(wanted.values), self.budget, miss)
            else:
                found = rank_baskets(scores, wanted, self.budget, miss)
            ranks[run, own.values] = found.cpu().numpy()
        if (cold := self._is_cold(histories, policy)[baskets.owners]).any():
            popular, by_item = self._popular(rules), np.full(self.items, miss)
            by_item[popular] = np.arange(1, len(popular) + 1)
            ranks[:, cold] = by_item[items[cold]]
        ranks[:, items == PAD] = miss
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
        lists: RequestLists | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """[users, min(k, items)] items and scores, with PAD where the candidates ran out.

        A history that the policy cannot use gets the most popular items, scored by their counts.
        """
        k = min(k, self.items)
        items = np.full((len(histories), k), PAD)
        values = np.full((len(histories), k), -np.inf, dtype=np.float32)
        for rows, requests in self.batches(histories, policy, seed):
            scores = self.scores(requests, policy, rules)
            if lists:
                lists.add_to(scores, rows)
            found = top_items(scores, k, self.budget)
            items[rows], values[rows] = (tensor.cpu().numpy() for tensor in found)
        if len(cold := np.flatnonzero(self._is_cold(histories, policy))):
            popular = self._popular(rules)
            for rows in cold[:, None] if lists else [cold]:
                own = popular[lists.permitted(rows, self.items)[0, popular]] if lists else popular
                best = own[:k]
                items[rows, : len(best)] = best
                values[rows, : len(best)] = self.candidates.counts[best]
        return items, values

    @halving_on_overflow
    @torch.inference_mode()
    def similarities(self, histories: Sequences, policy: Policy, seed: int = 0) -> np.ndarray:
        """Each user's cosine between the mean of the views and the original; NaN without views."""
        cosines = np.full(len(histories), np.nan, dtype=np.float32)
        views = Policy(tuple(policy.operators))
        for rows, requests in self.batches(histories, views, seed) if policy.operators else ():
            encode = partial(self.views.encode, requests, budget=self.budget)
            mean = sum(encode(part).mean() * part.weight for part in policy.operators)
            original = encode(NONE.parts[0]).mean()
            cosines[rows] = torch.cosine_similarity(torch.as_tensor(mean), original).cpu().numpy()
        return cosines

    def usable(self, histories: Sequences, policy: Policy) -> Sequences:
        """What a policy reads of the histories: without evidence, only the model's items."""
        return histories if policy.evidence else self.candidates.for_model(histories)

    def batches(
        self, histories: Sequences, policy: Policy, seed: int, budget: Budget | None = None
    ) -> Iterator[tuple[np.ndarray, Requests]]:
        """Each batch with its rows in `histories`. Those that the policy cannot use are in none."""
        if not isinstance(histories, LabelledHistories):
            policy.check_needs_no_labels()
        histories = self.usable(histories, policy)
        copies = max(part.copies for part in policy.parts)
        scored = np.flatnonzero(~self._is_cold(histories, policy))
        for rows in (budget or self.budget).batches(histories.lengths, copies, scored):
            yield rows, self.requests(histories.take(rows), seed, policy.needs_labels)

    def requests(self, whole: Sequences, seed: int, with_labels: bool = False) -> Requests:
        known, is_blank = self.candidates.for_model(whole), None
        padded = items = self.to_device(whole.padded())
        if known is not whole:
            items, is_blank = self.to_device(known.padded()), self.to_device(known.lengths == 0)
            # Operators need an item, so an empty history gets item 0. The scorer zeroes it.
            items[:, -1].clamp_(min=0)
        batch = Batch.of(items, self._item_hashes, seed, self.nearest)
        if isinstance(known, LabelledHistories) and with_labels:
            batch = replace(batch, is_key=self.to_device(known.padded_flags())[:, None])
        return Requests(padded, batch, is_blank)

    def scores(self, requests: Requests, policy: Policy, rules: Rules) -> Scores:
        views = [(self.part_scores(requests, part), part.weight) for part in policy.operators]
        return self._without_views(requests, policy, rules).plus_last(views)

    def _without_views(self, requests: Requests, policy: Policy, rules: Rules) -> Scores:
        scores = self.exclusions(requests, policy, rules)
        for part in policy.parts:
            if not part.is_operator:
                scores.add(self.part_scores(requests, part), part.weight)
        return scores

    def _scores_by_seed(
        self, histories: Sequences, policy: Policy, seeds: Sequence[int], rules: Rules
    ) -> Iterator[tuple[np.ndarray, int, Scores]]:
        """Each batch's rows, a seed's number and its scores. What no seed changes is done once."""
        budget = self.budget
        fitting = _HELD_TILES * budget.tile_users * budget.tile_items // self.items  # users
        has_tables = len(policy.parts) > len(policy.operators)
        if holds_matrix := len(seeds) > 1 and has_tables and fitting >= budget.tile_users:
            budget = replace(budget, users=min(budget.users, fitting))
        for rows, requests in self.batches(histories, policy, seeds[0], budget):
            started = perf_counter() - self.setup_seconds
            rest = self._without_views(requests, policy, rules)
            rest = as_matrix(rest, budget) if holds_matrix and not rest.is_plain else rest
            fixed = {p: self.part_scores(requests, p) for p in policy.operators if not p.is_random}
            shared_seconds = perf_counter() - self.setup_seconds - started
            self.spared_seconds += shared_seconds * (len(seeds) - 1)
            for run, seed in enumerate(seeds):
                if run:
                    requests = requests.reseeded(self._item_hashes, seed)
                views = [
                    (fixed.get(part) or self.part_scores(requests, part), part.weight)
                    for part in policy.operators
                ]
                yield rows, run, rest.plus_last(views)

    def part_scores(self, requests: Requests, part: Part) -> Scores:
        """One part's scores, before its weight is applied."""
        scores = Scores(len(requests.histories), self.items, self.device)
        if part.is_evidence:
            self.index.add_to(scores, requests.histories, part)
        elif part.is_answer:
            self.answers.add_to(scores, requests.known, part)
        else:
            self.scorer.add_to(scores, requests, part, self.budget)
        return scores

    def exclusions(self, requests: Requests, policy: Policy, rules: Rules) -> Scores:
        """Minus infinity for what may not be recommended, and 0 for the rest."""
        seen = requests.histories
        scores = Scores(len(seen), self.items, self.device)
        if rules.allowed is not None:
            scores.add_bias(torch.where(self.to_device(rules.allowed), 0.0, -torch.inf))
        if self.candidates.is_open and not policy.evidence:
            is_new = torch.arange(self.items, device=self.device) >= self.candidates.in_model
            scores.add_bias(torch.where(is_new, -torch.inf, 0.0))
        if not rules.keep_seen:
            scores.add_term(Excluded(seen, self.items))
        return scores

    def nearest(self, items: Tensor) -> Tensor:
        if not self._nearest:
            self._nearest = NearestItems(self.model.backbone, self.candidates.in_model, self.device)
        return self._nearest(items, self.budget)

    @property
    def setup_seconds(self) -> float:
        """Time so far on work that is done once, whatever the number of passes."""
        return self.answers.seconds + (self._nearest.seconds if self._nearest else 0.0)

    def in_bfloat16(self) -> Self:
        """Only the encoder is rounded. Scores stay in float32, or they would be full of ties."""
        rounded = copy(self)
        rounded.scorer = copy(self.views)
        rounded.views.encoder = Encoder(deepcopy(self.model.backbone).bfloat16().eval())
        return rounded

    def _is_cold(self, histories: Sequences, policy: Policy) -> np.ndarray:
        """Which histories get the model's most popular items instead of scores.

        Evidence over open candidates scores even an empty history: it knows what sells now.
        """
        needs_history = not (self.candidates.is_open and policy.evidence)
        return (self.usable(histories, policy).lengths == 0) & needs_history

    def _popular(self, rules: Rules) -> np.ndarray:
        order = self._by_popularity
        return order if rules.allowed is None else order[rules.allowed[order]]

    @cached_property
    def _by_popularity(self) -> np.ndarray:
        return np.argsort(-self.model.catalogue.counts.astype(np.int64), kind="stable")
