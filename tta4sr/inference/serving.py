"""Recommendations in users' own ids, in process."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from numbers import Integral
from typing import Any, Self, cast

import numpy as np
import pyarrow.compute as pc
import torch

from tta4sr import limits, storage
from tta4sr.backbones.card import ModelCard
from tta4sr.backbones.working_copy import WorkingCopy, read_tensors
from tta4sr.core import environment
from tta4sr.core.ids import as_ids, is_sequence
from tta4sr.core.sequences import PAD, Sequences, example_history
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates, Categories
from tta4sr.inference.engine import BoundPolicy, Engine
from tta4sr.inference.explaining import Explanation, explanations
from tta4sr.inference.histories import History, HistoryReader, joined
from tta4sr.inference.ranking import RequestLists
from tta4sr.inference.without_model import engine_without_model, read_alone
from tta4sr.policy.stored import FORMAT, StoredPolicy

PerRequest = Sequence[Iterable[str] | None]
Time = date | np.datetime64 | str | float  # text is ISO 8601, and a number counts from 1970
_ENTRIES = dict.fromkeys(["exclude", "allow"], "list of item ids")
_ENTRIES |= dict.fromkeys(["kinds", "categories"], "list of names")
_ENTRIES |= {"times": "list of times", "now": "time"}


@dataclass(frozen=True)
class Recommendation:
    """Best first. There are fewer items than asked for only if the candidates ran out."""

    items: list[str]
    scores: list[float]
    fallback: bool  # neither model nor evidence knew an item of the history, so these are popular
    unknown: int  # events that the model skipped because it does not know their item


@dataclass(frozen=True)
class ExplainedRecommendation(Recommendation):
    explanations: list[Explanation]  # one for each item


class Recommender:
    """A model with a policy. It needs no cluster, and threads may share one."""

    def __init__(self, engine: Engine, stored: StoredPolicy) -> None:
        self._engine, self.stored = engine, stored
        rules = stored.rules.resolve(engine.candidates)
        if (ids := stored.items_with_events()) is not None:  # even the model's items need an event
            has_events = pc.is_in(engine.candidates.ids, ids).to_numpy(zero_copy_only=False)
            rules = rules.within(has_events)
        self._policies = [engine.bind(stored.policy, rules, stored.seed)] + [
            engine.bind(one.policy, replace(rules, keep_seen=one.keep_seen), stored.seed)
            for one in stored.fallbacks
        ]
        self._ids: list[str] = engine.candidates.ids.to_pylist()
        self._categories = Categories(stored, engine.candidates)
        self._reader = HistoryReader(stored, engine.candidates)
        self._in_model: dict[BoundPolicy, int] = {}  # how many items its model knows
        for one in self._policies:
            engines = engine, *(engine.adapted[scope] for scope in one.policy.scopes)
            self._in_model[one] = engines[-1].candidates.in_model
            if not any(part.is_users_own for part in one.policy.parts):
                one.prune_lists()
                one.top(example_history(), 1)  # or the first request would wait for the kernels

    @classmethod
    @environment.safe_after_fork()
    def load(
        cls,
        model: str | os.PathLike[str] | None,
        policy: str | os.PathLike[str] | None = None,
        *,
        keep_seen: bool | None = None,
        keep_repeats: bool | None = None,
        allow: Iterable[str] | None = None,
        deny: Iterable[str] | None = None,
        force: bool = False,
        device: torch.device | str = "cpu",
    ) -> Self:
        """`policy` is a sweep's policy.json or policy text. Rules left at None are the policy's.

        `model` may be None if the policy never calls it.
        """
        card = None if model is None else ModelCard.open(storage.resolve_input(os.fspath(model)))
        allowed, denied = (None if ids is None else as_ids(ids) for ids in (allow, deny))

        def read(given: str | None) -> "Recommender":
            stored = StoredPolicy.find(given, card, force) if card else read_alone(given, force)
            stored = stored.under(stored.rules.overridden(keep_seen, allowed, denied), keep_seen)
            if keep_repeats is not None:
                histories = replace(stored.histories, keep_repeats=keep_repeats)
                stored = replace(stored, histories=histories)
            load = partial(load_engine, card) if card else engine_without_model
            recommender = cls(load(stored, torch.device(device)), stored)
            stored.check_index()
            return recommender

        recommender = storage.read_whole(os.fspath(policy) if policy else None, FORMAT, read)
        recommender.stored.rules.check_ids(recommender._engine.candidates, force)
        if card:
            card.check_unchanged()
        return cast(Self, recommender)

    @environment.safe_after_fork()
    def recommend(
        self,
        histories: Sequence[Sequence[str]],
        top: int = 10,
        exclude: PerRequest | None = None,
        allow: PerRequest | None = None,
        times: Sequence[Iterable[Time] | None] | None = None,
        kinds: PerRequest | None = None,
        now: Time | Sequence[Time | None] | None = None,
        categories: PerRequest | None = None,
        explain: bool = False,
    ) -> list[Recommendation]:
        """One recommendation per history. A history is a list of item ids, oldest first.

        `exclude` and `allow` hold, for each history, a list of ids or None, and `categories` a list
        of names or None. They only narrow what the policy's own rules allow.

        `times` and `kinds` hold, for each history, a list as long as it or None. `now` is one time
        or one per history, by default the clock's.

        With `explain`, each result also has `explanations`.
        """
        if not (isinstance(top, Integral) and 1 <= top <= limits.TOP):
            raise InputError(f"top must be from 1 to {limits.TOP:,}, not {top!r:.40}")
        if not isinstance(explain, bool | np.bool_):
            raise InputError(f"explain must be True or False, not {explain!r:.40}")
        if not is_sequence(histories):
            raise InputError(f"expected a list of histories, found a {type(histories).__name__}")
        count = len(histories := [*histories])
        moments = _per_request("now", now, count) if is_sequence(now) else [now] * count
        context = _per_request("times", times, count), _per_request("kinds", kinds, count), moments
        given = [*map(self._reader.read, histories, *context)]
        named = ("exclude", exclude), ("allow", allow), ("categories", categories)
        lists = [*zip(*(_per_request(name, one, count) for name, one in named), strict=True)]
        groups = defaultdict(list)
        for row, history in enumerate(given):
            groups[self._policy_for(history)].append(row)
        results = {}
        for policy, rows in groups.items():
            own = [given[row] for row in rows]
            narrowed = self._request_lists(policy, own, [lists[row] for row in rows])
            items, scores = policy.top(joined(own, policy.policy.context), int(top), narrowed)
            for row, *found in zip(rows, items.tolist(), scores.tolist(), strict=True):
                results[row] = self._result(policy, given[row], explain, *found)
        return [results[row] for row in range(count)]

    def try_out(self) -> None:
        """Raise unless the policy and its fallbacks all give a list, with finite scores."""
        pair = example_history().take(np.zeros(2, np.int64))  # a batch takes paths of its own
        for one in self._policies:
            anything = self._engine.bind(one.policy, replace(one.rules, keep_seen=True), one.seed)
            if not np.isfinite(anything.top(pair, 1)[1]).all():
                raise InputError(f"{str(one.policy)[:200]} gives no item a finite score")

    def _policy_for(self, history: History) -> BoundPolicy:
        """The first that reads nothing which the request left out."""
        for one in self._policies:
            if one.policy.context <= history.columns.keys():
                return one
        lacks = " and ".join(sorted(self._policies[-1].policy.context - history.columns.keys()))
        raise InputError(
            f"the policy reads each event's {lacks}, and has no weights that were tuned without; "
            "give them, or use the policy.json of a sweep with its `policy` unedited"
        )

    def _result(
        self,
        policy: BoundPolicy,
        history: History,
        explain: bool,
        items: list[int],
        scores: list[float],
    ) -> Recommendation:
        items = [item for item in items if item != PAD]
        best, scores = [self._ids[item] for item in items], scores[: len(items)]
        for_model = sum(item < self._in_model[policy] for item in history.items)
        fallback = not (history.items if policy.has_evidence else for_model)
        found = best, scores, fallback, history.events - for_model
        if not explain:
            return Recommendation(*found)
        events = joined([history], policy.policy.context)
        why = explanations(policy, events, items, scores, self._ids)
        return ExplainedRecommendation(*found, why)

    def _request_lists(
        self, policy: BoundPolicy, histories: list[History], lists: list[tuple[Any, ...]]
    ) -> RequestLists | None:
        """`lists` has each history's `exclude`, `allow` and `categories`."""
        excluded, allowed = [], []
        for history, own in zip(histories, lists, strict=True):
            exclude, allow, categories = (None if ids is None else as_ids(ids) for ids in own)
            seen = [] if policy.rules.keep_seen else history.disliked
            excluded.append(self._reader.known(exclude or ()) + seen)
            allowed.append(self._allowed(allow, categories))
        is_limited = [items is not None for items in allowed]
        if not (any(excluded) or any(is_limited)):
            return None
        only = Sequences.from_lists(items or () for items in allowed)
        return RequestLists(Sequences.from_lists(excluded), only, np.array(is_limited))

    def _allowed(self, ids: Iterable[str] | None, names: Iterable[str] | None) -> list[int] | None:
        listed = None if ids is None else self._reader.known(ids)
        if names is None:
            return listed
        members = self._categories.members(names)
        return (members if listed is None else members[np.isin(members, listed)]).tolist()


def load_engine(
    card: ModelCard, stored: StoredPolicy, device: torch.device, users: int | None = None
) -> Engine:
    candidates = Candidates.served(card.catalogue, stored)
    engine = Engine.load(
        card.location, device, stored.index_file, users, candidates, stored.answers_file
    )
    for scope, file in stored.adapted_files.items():
        if not (update := read_tensors(file, card.fingerprint)):
            raise InputError("the policy holds a copy of another model; refresh it with this one")
        engine.put_copy(scope, WorkingCopy(engine.model, engine.items).update(update))
    return engine


def _per_request(name: str, given: Any, requests: int) -> list[Any]:
    if given is None:
        return [None] * requests
    is_whole = is_sequence(given) and isinstance(given, Sized) and len(given) == requests
    if is_whole and (name == "now" or all(one is None or is_sequence(one) for one in given)):
        return [*given]
    raise InputError(
        f"{name} needs one {_ENTRIES[name]}, or None, for each of the {requests:,} histories; "
        f"found {given!r:.40}"
    )
