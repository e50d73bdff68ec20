"""Walks requests through time, so that each is scored with only what had happened by then."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tta4sr import storage
from tta4sr.backbones.working_copy import WorkingCopy, read_tensors
from tta4sr.core import plugins
from tta4sr.core.sequences import Sequences
from tta4sr.data.protocol import Requests
from tta4sr.data.schedule import Schedule
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.engine import Engine
from tta4sr.parts.evidence.base import IncrementalBuilder
from tta4sr.parts.evidence.events import VOTERS, Events, Tables
from tta4sr.parts.evidence.index import build_tables
from tta4sr.parts.registry import Source
from tta4sr.parts.scores import LATEST
from tta4sr.policy.text import Policy


@dataclass(frozen=True)
class Replay:
    """Everything is in the numbers of the engine's `candidates`."""

    candidates: Candidates
    first_times: np.ndarray  # of each candidate's events
    tables: Callable[[Source, int, np.ndarray], Tables]  # at a moment, for these voters
    updates: Callable[[str], str]  # a scope -> the folder of its working copy's updates

    def steps(
        self, engine: Engine, cases: Requests, policy: Policy, schedule: Schedule
    ) -> Iterator[tuple[np.ndarray, Requests, np.ndarray | None]]:
        """For each refresh moment, bring the engine's evidence to it, and yield its requests: their
        rows in `cases`, the requests themselves, and which items are candidates by then."""
        in_model = self.candidates.in_model
        if not policy.reads_log and self.first_times[:in_model].max() < schedule.start:
            yield np.arange(len(cases)), cases, None  # the model alone sees no change
            return
        followers = [self._follower(engine, scope) for scope in policy.scopes]
        for moment, rows, some in by_moment(cases, schedule, self.first_times, in_model):
            voters = voters_of(some.histories)
            for source in dict.fromkeys(policy.sources):
                tables = self.tables(source, counted_at(source, schedule, moment), voters)
                # A user's own kind has rows only for the items that had come when it was built.
                size = len(next(iter(tables.values()), ())) if source.is_users_own else 0
                engine.tables.put(str(source), tables, self.candidates.ids[:size] if size else None)
            for follow in followers:
                follow(moment)
            yield rows, some, self.first_times < moment

    def _follower(self, engine: Engine, scope: str) -> Callable[[int], None]:
        """A function that brings the engine's working copy to ever later moments."""
        backbone = WorkingCopy(engine.model, engine.items)
        waiting = sorted((int(storage.name(x)), x) for x in storage.list_files(self.updates(scope)))

        def follow(moment: int) -> None:
            for _ in range(due := bisect_right(waiting, moment, key=lambda one: one[0])):
                backbone.update(read_tensors(waiting.pop(0)[1], "update"))
            if due:
                engine.put_copy(scope, backbone)

        return follow


class CountedTables:
    """A source's tables at a moment. `events` is the whole log, in the candidates' numbers."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self._builders: dict[Source, IncrementalBuilder] = {}
        self.rebuilt: dict[tuple[Source, int], Tables] = {}  # they are few, and each pass has them

    def __call__(self, source: Source, moment: int, voters: np.ndarray) -> Tables:
        if source.is_incremental:
            if source not in self._builders:
                events, settings = self.events.of_kind(source.counted), dict(source.settings)
                self._builders[source] = plugins.load(source.path).follow(events, **settings)
            tables = self._builders[source](moment, voters)
            return tables | {VOTERS: voters} if "neighbours" in tables else tables
        if (source, moment) not in self.rebuilt:
            self.rebuilt[source, moment] = self._built(source, moment)
        return self.rebuilt[source, moment]

    def _built(self, source: Source, moment: int) -> Tables:
        """They lack the items that come later. To a built-in kind, a row of zeros says the same."""
        tables = build_tables(self.events.before(moment), source)
        if source.is_users_own:
            return tables
        size = len(self.events.item_ids)
        return {
            name: np.pad(table, [(0, size - len(table)), (0, 0)][: table.ndim])
            for name, table in tables.items()
        }


def by_moment(
    cases: Requests, schedule: Schedule, first_times: np.ndarray, in_model: int
) -> Iterator[tuple[int, np.ndarray, Requests]]:
    """Each refresh moment that has requests, with their rows in `cases`, and as it knows them."""
    moments = schedule.moments(cases.times)
    order = moments.argsort(kind="stable")
    distinct, starts = np.unique(moments[order], return_index=True)
    for moment, rows in zip(distinct.tolist(), np.split(order, starts[1:]), strict=False):
        some = cases.take(rows)
        # An item that first appeared since the refresh would be unknown to a live server too.
        items = some.histories.values
        is_known = (items < in_model) | (first_times[items] < moment)
        yield moment, rows, replace(some, histories=some.histories.where(is_known))


def counted_at(source: Source, schedule: Schedule, moment: int) -> int:
    return moment if source.is_incremental else schedule.last_rebuild(moment)


def voters_of(histories: Sequences) -> np.ndarray:
    """The items whose rows a part may read: the latest of each history, or of one kind in it.

    Item 0 is among them, since a policy is tried on it before any request comes.
    """
    kinds = histories.columns.get("kinds", np.empty(0))
    views = [histories, *(histories.where(kinds == kind) for kind in np.unique(kinds))]
    return np.unique(np.concatenate([[0], *(view.latest(LATEST).values for view in views)]))
