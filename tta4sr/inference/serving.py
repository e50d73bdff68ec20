"""Recommendations in users' own ids, in process."""

import os
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self, cast

import numpy as np
import pyarrow.compute as pc
import torch

from tta4sr import limits, storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core import environment
from tta4sr.core.ids import as_ids, is_sequence, plain
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates, Categories
from tta4sr.inference.engine import Engine
from tta4sr.inference.ranking import RequestLists
from tta4sr.policy.stored import FORMAT, StoredPolicy

PerRequest = Sequence[Iterable[str] | None]


@dataclass(frozen=True)
class Recommendation:
    """Best first. There are fewer items than asked for only if the candidates ran out."""

    items: list[str]
    scores: list[float]
    fallback: bool  # neither model nor evidence knew an item of the history, so these are popular
    unknown: int  # events that the model skipped because it does not know their item


class Recommender:
    """A model with a policy. It needs no cluster, and threads may share one."""

    def __init__(self, engine: Engine, stored: StoredPolicy) -> None:
        self._engine, self._stored = engine, stored
        rules = stored.rules.resolve(engine.candidates)
        if (ids := stored.items_with_events()) is not None:  # even the model's items need an event
            has_events = pc.is_in(engine.candidates.ids, ids).to_numpy(zero_copy_only=False)
            rules = rules.within(has_events)
        self._policy = engine.bind(stored.policy, rules, stored.seed)
        self._ids: list[str] = engine.candidates.ids.to_pylist()
        self._categories = Categories(stored, engine.candidates)
        self._numbers = _numbers_by_id(self._ids, engine.candidates)
        if not any(part.is_users_own for part in stored.policy.parts):
            # So that the first request does not wait for the kernels.
            self._policy.top(Sequences.from_lists([[0]]), 1)

    @classmethod
    @environment.safe_after_fork()
    def load(
        cls,
        model: str | os.PathLike[str],
        policy: str | os.PathLike[str] | None = None,
        *,
        keep_seen: bool | None = None,
        keep_repeats: bool | None = None,
        allow: Iterable[str] | None = None,
        deny: Iterable[str] | None = None,
        force: bool = False,
        device: torch.device | str = "cpu",
    ) -> Self:
        """`policy` is a sweep's policy.json or policy text. Rules left at None are the policy's."""
        card = ModelCard.open(storage.resolve_input(os.fspath(model)))
        allowed, denied = (None if ids is None else as_ids(ids) for ids in (allow, deny))

        def read(given: str | None) -> "Recommender":
            stored = StoredPolicy.find(given, card, force)
            stored = replace(stored, rules=stored.rules.overridden(keep_seen, allowed, denied))
            if keep_repeats is not None:
                histories = replace(stored.histories, keep_repeats=keep_repeats)
                stored = replace(stored, histories=histories)
            recommender = cls(load_engine(card, stored, torch.device(device)), stored)
            stored.check_index()
            return recommender

        recommender = storage.read_whole(os.fspath(policy) if policy else None, FORMAT, read)
        recommender._stored.rules.check_ids(recommender._engine.candidates, force)
        card.check_unchanged()
        return cast(Self, recommender)

    @environment.safe_after_fork()
    def recommend(
        self,
        histories: Sequence[Sequence[str]],
        top: int = 10,
        exclude: PerRequest | None = None,
        allow: PerRequest | None = None,
        *,
        categories: PerRequest | None = None,
    ) -> list[Recommendation]:
        """One recommendation per history. A history is a list of item ids, oldest first.

        `exclude` and `allow` hold, for each history, a list of ids or None, and `categories` a list
        of names or None. They only narrow what the policy's own rules allow.
        """
        if not (isinstance(top, Integral) and 1 <= top <= limits.TOP):
            raise InputError(f"top must be from 1 to {limits.TOP:,}, not {top!r:.40}")
        if not is_sequence(histories):
            raise InputError(f"expected a list of histories, found a {type(histories).__name__}")
        given = [self._events(history) for history in histories]
        known = [[event for event in events if isinstance(event, int)] for events in given]
        lists = self._request_lists(len(given), exclude, allow, categories)
        results, in_model = [], self._engine.candidates.in_model
        found = self._policy.top(Sequences.from_lists(known), int(top), lists)
        rows = zip(*(array.tolist() for array in found), given, known, strict=True)
        for items, scores, ids, kept in rows:
            best = [self._ids[item] for item in items if item != PAD]
            for_model = sum(item < in_model for item in kept)
            fallback = not (kept if self._policy.has_evidence else for_model)
            results.append(
                Recommendation(best, scores[: len(best)], fallback, len(ids) - for_model)
            )
        return results

    def _numbered(self, ids: Iterable[str]) -> list[int | str]:
        """Each id's candidate number, or the id itself if it has none."""
        known = self._numbers
        return [known[x] if x in known else known.get(plain(x.strip()), x) for x in ids]

    def _known(self, ids: Iterable[str]) -> list[int]:
        return [item for item in self._numbered(ids) if isinstance(item, int)]

    def _request_lists(
        self,
        requests: int,
        exclude: PerRequest | None,
        allow: PerRequest | None,
        categories: PerRequest | None,
    ) -> RequestLists | None:
        if exclude is None and allow is None and categories is None:
            return None
        excluded = [self._known(ids or ()) for ids in _per_request("exclude", exclude, requests)]
        given = (
            _per_request("allow", allow, requests),
            _per_request("categories", categories, requests),
        )
        allowed = [self._allowed(*own) for own in zip(*given, strict=True)]
        return RequestLists(
            Sequences.from_lists(excluded),
            Sequences.from_lists(items or () for items in allowed),
            np.array([items is not None for items in allowed], bool),
        )

    def _allowed(self, ids: Iterable[str] | None, names: Iterable[str] | None) -> list[int] | None:
        listed = None if ids is None else self._known(ids)
        if names is None:
            return listed
        members = self._categories.members(names)
        return (members if listed is None else members[np.isin(members, listed)]).tolist()

    def _events(self, history: Sequence[str]) -> list[int | str]:
        ids = as_ids(history, in_order=True)
        if len(ids) > limits.HISTORY_LENGTH:
            raise InputError(f"a history is longer than the limit of {limits.HISTORY_LENGTH:,}")
        events = self._numbered(ids)
        return events if self._stored.histories.keep_repeats else list(dict.fromkeys(events))


def load_engine(
    card: ModelCard, stored: StoredPolicy, device: torch.device, users: int | None = None
) -> Engine:
    candidates = Candidates.served(card.catalogue, stored)
    return Engine.load(
        card.location, device, stored.index_file, users, candidates, stored.answers_file
    )


def _numbers_by_id(ids: list[str], candidates: Candidates) -> dict[str, int]:
    numbers = {item: number for number, item in enumerate(ids)}
    if candidates.has_float_ids:
        for number, item in enumerate(candidates.plain_ids.to_pylist()):
            numbers.setdefault(item, number)
    return numbers


def _per_request(
    name: str, given: PerRequest | None, requests: int
) -> list[tuple[str, ...] | None]:
    entries = [None] * requests if given is None else given
    is_nested = is_sequence(entries) and isinstance(entries, Sized)
    is_nested = is_nested and all(ids is None or is_sequence(ids) for ids in entries)
    if not is_nested or len(entries) != requests:
        kind = "names" if name == "categories" else "item ids"
        raise InputError(
            f"{name} needs one list of {kind}, or None, for each of the {requests:,} histories; "
            f"found {given!r:.40}"
        )
    return [None if ids is None else as_ids(ids) for ids in entries]
