"""Runs a policy on a model. Evaluation, the sweep and serving all score through here."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import copy, deepcopy
from dataclasses import replace
from functools import cache, cached_property, partial, wraps
from typing import Any, Self, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from tta4sr import kernels
from tta4sr.backbones.card import ModelCard
from tta4sr.backbones.model import Model
from tta4sr.backbones.opaque import Opaque
from tta4sr.backbones.working_copy import WorkingCopy
from tta4sr.core.environment import without_cudnn
from tta4sr.core.ids import hash_ids
from tta4sr.core.kinds import kind_codes
from tta4sr.core.sequences import CONTEXT, PAD, Sequences, example_history
from tta4sr.errors import InputError
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.loaded_tables import LoadedTables
from tta4sr.inference.model_scores import Encoder, NearestItems, Operator, RequestBatch, ViewScorer
from tta4sr.inference.opaque_scores import OpaqueScorer
from tta4sr.inference.ranking import RequestLists, is_wide, rank_targets, top_items
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.model_tables.table_file import TableFile
from tta4sr.parts.registry import Source
from tta4sr.parts.scores import Excluded, Scores, TableScorer
from tta4sr.parts.views.batch import Batch
from tta4sr.policy.abilities import NO_EMBEDDINGS
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import NONE, Part, Policy

PartScorer = Callable[[Scores, RequestBatch], None]  # adds one part's scores, without its weight
Work = TypeVar("Work", bound=Callable[..., Any])
_ALL_UNSEEN = CandidateMask()


def guarded_on_gpu(work: Work) -> Work:
    """On a GPU: compute in full precision, and when memory runs out, halve the engine's budget and
    start again.

    The first argument of `work` is the engine, or has it as its `engine`.
    """

    @wraps(work)
    def call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        engine = getattr(owner, "engine", owner)
        while True:
            try:
                with without_cudnn() if engine.device.type != "cpu" else nullcontext():
                    return work(owner, *args, **kwargs)
            except torch.OutOfMemoryError as error:
                if (smaller := engine.budget.halved()) is None:
                    raise InputError(
                        "the GPU has no memory even for the smallest batch; use a larger one, "
                        "or fewer actors"
                    ) from error
                engine.budget = smaller
            torch.cuda.empty_cache()  # only here has the traceback let go of its tensors

    return cast(Work, call)


def _add_from_tables(
    scorer: TableScorer, part: Part, scores: Scores, requests: RequestBatch
) -> None:
    scorer(scores, requests.for_tables(part))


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
        self.ops = kernels.ops_for(self.device)
        self.tables = LoadedTables(model.backbone, self.candidates, self.device)
        for name, tables in index.tables.items() if index else ():
            self.tables.put(name, tables, index and index.item_ids)
        self.budget = budget or Budget.for_device(self.device)
        self.item_hashes = self.to_device(hash_ids(self.candidates.ids.to_pylist()))
        self._nearest: NearestItems | None = None
        self.adapted: dict[str, Engine] = {}  # by scope, this engine on a working copy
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
        """From a MODEL folder, and files of evidence and of the model's tables.

        A batch has at most `users` histories.
        """
        budget = Budget.for_device(device)
        budget = replace(budget, users=users or budget.users)
        evidence = Index.read(index) if index else None
        engine = cls(Model.load(model, device), budget, evidence, candidates)
        if answers:
            engine.tables.file = TableFile(answers, ModelCard.open(model).fingerprint)
        return engine

    @property
    def views(self) -> ViewScorer:
        """For work on the model's own vectors, which an opaque model does not show."""
        assert isinstance(self.scorer, ViewScorer)
        return self.scorer

    def put_copy(self, scope: str, backbone: WorkingCopy) -> None:
        """Call it again whenever the working copy has been updated."""
        own = self.adapted[scope] = copy(self)
        own.model, own._nearest = replace(self.model, backbone=backbone), None
        own.candidates = replace(self.candidates, in_model=backbone.items)
        own.scorer = ViewScorer(backbone, own.candidates)

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @guarded_on_gpu
    @torch.inference_mode()
    def bind(
        self, policy: Policy, rules: CandidateMask = _ALL_UNSEEN, seed: int = 0
    ) -> "BoundPolicy":
        return BoundPolicy(self, policy, rules, seed)

    def ranks(
        self,
        histories: Sequences,
        targets: np.ndarray | Sequences,
        policy: Policy = NONE,
        seed: int = 0,
        rules: CandidateMask = _ALL_UNSEEN,
    ) -> np.ndarray:
        return self.bind(policy, rules, seed).ranks(histories, targets)

    def top(
        self,
        histories: Sequences,
        k: int,
        policy: Policy = NONE,
        seed: int = 0,
        rules: CandidateMask = _ALL_UNSEEN,
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.bind(policy, rules, seed).top(histories, k)

    def batches(
        self, histories: Sequences, policy: Policy, seed: int
    ) -> Iterator[tuple[np.ndarray, RequestBatch]]:
        return self.bind(policy, seed=seed).batches(histories)

    @guarded_on_gpu
    @torch.inference_mode()
    def similarities(self, histories: Sequences, policy: Policy, seed: int = 0) -> np.ndarray:
        """Each user's cosine between the mean of the views and the original; NaN without views."""
        cosines = np.full(len(histories), np.nan, dtype=np.float32)
        views = Policy(() if policy.scopes else tuple(policy.operators))
        for rows, requests in self.batches(histories, views, seed) if views.parts else ():
            state = partial(self.views.mean_state, requests)
            mean = torch.as_tensor(sum(state(Operator(p)) * p.weight for p in views.parts))
            cosines[rows] = (
                torch.cosine_similarity(mean, state(Operator(*NONE.parts))).cpu().numpy()
            )
        return cosines

    @guarded_on_gpu
    def model_table(self, source: Source) -> dict[str, np.ndarray]:
        return {name: table.cpu().numpy() for name, table in self.tables.build(source).items()}

    def part_scorer(self, part: Part) -> PartScorer:
        kind, scope = part.kind, part.scope
        scorer: PartScorer = (
            partial((self.adapted[scope] if scope else self).scorer.add_to, operator=Operator(part))
            if part.is_operator
            else partial(_add_from_tables, self.tables.scorer(part), part)
        )

        def add_to(scores: Scores, requests: RequestBatch) -> None:
            requests = requests.of_kind(kind) if kind else requests
            scorer(scores, requests.for_copy(scope) if scope else requests)

        return add_to

    def part_scores(self, requests: RequestBatch, part: Part) -> Scores:
        """One part's scores, before its weight is applied."""
        scores = Scores(len(requests.histories), self.items, self.ops)
        self.part_scorer(part)(scores, requests)
        return scores

    def exclusions(self, requests: RequestBatch, policy: Policy, rules: CandidateMask) -> Scores:
        """Minus infinity for what may not be recommended, and 0 for the rest."""
        scores = Scores(len(requests.histories), self.items, self.ops)
        if rules.allowed is not None:
            scores.add_bias(torch.where(self.to_device(rules.allowed), 0.0, -torch.inf))
        if self.items > self.candidates.in_model and not policy.reads_log:
            is_new = torch.arange(self.items, device=self.device) >= self.candidates.in_model
            scores.add_bias(torch.where(is_new, -torch.inf, 0.0))
        if not rules.keep_seen:
            scores.add_term(Excluded(self.ops, requests.histories))
        return scores

    def nearest(self, items: Tensor) -> Tensor:
        if not self._nearest:
            self._nearest = NearestItems(self.model.backbone, self.candidates.in_model, self.ops)
        return self._nearest(items, self.budget)

    def embed(self, items: Tensor) -> Tensor:
        """Zeros for PAD."""
        if isinstance(self.scorer, OpaqueScorer):
            raise InputError(f"`batch.embed` needs {NO_EMBEDDINGS}")
        return self.model.backbone.embed(items.clamp(min=0)) * (items != PAD)[..., None]

    @property
    def setup_seconds(self) -> float:
        """Time so far on work that is done once, whatever the number of passes."""
        return self.tables.seconds + (self._nearest.seconds if self._nearest else 0.0)

    def in_bfloat16(self) -> Self:
        """Only the encoder is rounded. Scores stay in float32, or they would be full of ties."""
        rounded = copy(self)
        rounded.scorer = copy(self.views)
        rounded.views.encoder = Encoder(deepcopy(self.model.backbone).bfloat16().eval())
        return rounded

    @cached_property
    def by_popularity(self) -> np.ndarray:
        return np.argsort(-self.model.catalogue.counts.astype(np.int64), kind="stable")


class BoundPolicy:
    """A policy with its rules and seed on an engine, for one history or a million.

    What does not depend on the history is done once: the parts' code and tables are looked up, and
    their biases summed. It is valid while the engine's evidence stays, and threads may share one.
    """

    def __init__(self, engine: Engine, policy: Policy, rules: CandidateMask, seed: int) -> None:
        self.engine, self.policy, self.rules, self.seed = engine, policy, rules, seed
        self.has_evidence, self.needs_labels = policy.reads_log, policy.needs_labels
        # Under replay, evidence scores even an empty history: it knows what sells now.
        self.needs_history = not (engine.candidates.protocol.is_replay and self.has_evidence)
        self.copies = max(part.copies for part in policy.parts)
        example = self._requests(example_history())
        shared = engine.exclusions(example, policy, rules)
        self.parts: list[tuple[PartScorer, float]] = []
        for part in policy.parts:
            scorer, own = engine.part_scorer(part), Scores(1, engine.items, engine.ops)
            if not part.is_operator:
                scorer(own, example)
            if own.bias is not None and not (own.products or own.terms):  # the same for everyone
                shared.add(own, part.weight)
            else:
                self.parts.append((scorer, part.weight))
        self.bias, self._top_items = shared.bias, top_items

    @torch.inference_mode()
    def prune_lists(self) -> None:
        """Speed up `top` on a large catalogue. This reads all tables once, so it pays only for a
        policy that will serve many requests."""
        if is_wide(Scores(1, self.engine.items, self.engine.ops), self.engine.budget):
            from tta4sr.inference.pruning import Pruner  # needs Numba

            scores = self.scores(self._requests(example_history()))
            if Pruner.suits(scores):
                self._top_items = Pruner(scores).top_items

    @guarded_on_gpu
    @torch.inference_mode()
    def ranks(
        self,
        histories: Sequences,
        targets: np.ndarray | Sequences,
        lists: np.ndarray | None = None,
        depth: int | None = None,
    ) -> np.ndarray:
        """Each target's rank from 1, for one target per history or a basket of them.

        A target of PAD, which is no candidate, is a miss. [users, k] `lists` of PAD get the items
        of `top`, for little further work. Or else a rank past `depth` may be only a lower bound.
        """
        baskets = targets if isinstance(targets, Sequences) else Sequences.of_one(targets)
        items, miss = baskets.values, self.engine.candidates.miss
        places = Sequences(np.arange(len(items)), baskets.offsets)
        ranks, is_cold = np.empty(len(items), np.int32), np.ones(len(items), bool)
        for rows, requests in self.batches(histories):
            own, scores = places.take(rows), self.scores(requests)
            wanted = replace(own, values=items[own.values].clip(min=0))
            listed = None if lists is None else self.engine.to_device(lists[rows])
            ranks[own.values] = rank_targets(scores, wanted, requests.budget, miss, listed, depth)
            is_cold[own.values] = False
            if lists is not None and listed is not None:
                lists[rows] = listed.cpu().numpy()
        if is_cold.any():
            popular, by_item = self._popular(), np.full(self.engine.items, miss)
            by_item[popular] = np.arange(1, len(popular) + 1)
            ranks[is_cold] = by_item[items[is_cold]]
            if lists is not None:
                lists[baskets.owners[is_cold], : len(popular)] = popular[: lists.shape[1]]
        ranks[items == PAD] = miss
        return ranks

    @guarded_on_gpu
    @torch.inference_mode()
    def top(
        self, histories: Sequences, k: int, lists: RequestLists | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """[users, min(k, items)] items and scores, with PAD where the candidates ran out.

        A history that the policy cannot use gets the most popular items, scored by their counts.
        """
        size = len(histories), min(k, self.engine.items)
        items, values = np.full(size, PAD), np.full(size, -np.inf, dtype=np.float32)
        is_cold = np.ones(len(histories), bool)
        for rows, requests in self.batches(histories):
            own = lists.take(rows) if lists else None
            found = self._top_items(self.scores(requests), k, requests.budget, own)
            items[rows], values[rows] = (tensor.cpu().numpy() for tensor in found)
            is_cold[rows] = False
        if len(cold := is_cold.nonzero()[0]):
            popular = self._popular()
            for rows in cold[:, None] if lists else [cold]:
                permitted = lists.permitted(rows, self.engine.items)[0, popular] if lists else ...
                best = popular[permitted][:k]
                items[rows, : len(best)] = best
                values[rows, : len(best)] = self.engine.candidates.counts[best]
        return items, values

    def batches(self, histories: Sequences) -> Iterator[tuple[np.ndarray, RequestBatch]]:
        """Each batch with its rows in `histories`. Those that the policy cannot use are in none."""
        if self.needs_labels and "is_key" not in histories.columns:
            self.policy.check_needs_no_labels()
        for name in sorted(self.policy.context - histories.columns.keys()):
            raise InputError(f"{str(self.policy)[:200]} needs the {name} of each history's events")
        if histories.columns:
            histories = histories.without_columns(CONTEXT - self.policy.context)
        if not self.has_evidence:
            histories = self.engine.candidates.for_model(histories)
        lengths = histories.lengths
        usable = lengths.nonzero()[0] if self.needs_history else np.arange(len(lengths))
        if len(usable) == len(lengths) == 1:  # a server's usual request
            yield usable, self._requests(histories)
            return
        for rows in self.engine.budget.batches(lengths, self.copies, usable):
            yield rows, self._requests(histories.take(rows))

    def scores(self, requests: RequestBatch) -> Scores:
        size, ops = (len(requests.histories), self.engine.items), self.engine.ops
        scores = Scores(*size, ops, bias=self.bias)
        for scorer, weight in self.parts:
            scorer(own := Scores(*size, ops), requests)
            scores.add(own, weight)
        if not self.rules.keep_seen:
            scores.add_term(Excluded(ops, requests.histories))
        return scores

    def _requests(self, whole: Sequences, scope: str | None = None) -> RequestBatch:
        engine = self.engine.adapted[scope] if scope else self.engine
        known = engine.candidates.for_model(whole)
        padded = engine.to_device(whole.padded())
        items = padded if known is whole else engine.to_device(known.padded())
        is_blank = None if known.lengths.all() else engine.to_device(known.lengths == 0)

        @cache
        def batch() -> Batch:
            # Operators need an item, so an empty history gets item 0. The scorer zeroes it.
            given = items if is_blank is None else items.clone()
            if is_blank is not None:
                given[:, -1].clamp_(min=0)
            made = Batch.of(given, engine.item_hashes, self.seed, engine.nearest)
            own = {name: column(known, name)[:, None] for name in known.columns}
            is_key = own["is_key"] == 1 if "is_key" in own else None
            seconds, kinds = own.get("times"), own.get("kinds")
            return replace(made, is_key=is_key, seconds=seconds, kinds=kinds, embed=engine.embed)

        def column(events: Sequences, name: str) -> Tensor:
            return engine.to_device(events.column(name).padded())

        @cache
        def of_kind(name: str) -> RequestBatch:
            return self._requests(whole.where(whole.columns["kinds"] == kind_codes([name])))

        seconds = column(whole, "times") if "times" in whole.columns else None
        budget, for_copy = self.engine.budget, cache(partial(self._requests, whole))
        return RequestBatch(padded, items, is_blank, budget, batch, seconds, of_kind, for_copy)

    def _popular(self) -> np.ndarray:
        order, allowed = self.engine.by_popularity, self.rules.allowed
        return order if allowed is None else order[allowed[order]]
