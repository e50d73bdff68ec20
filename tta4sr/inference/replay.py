"""Walks requests through time, so that each is scored with only what had happened by then."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.backbones.working_copy import WorkingCopy, read_tensors
from tta4sr.core import plugins
from tta4sr.core.sequences import Sequences
from tta4sr.data.protocol import Requests
from tta4sr.data.schedule import Schedule
from tta4sr.inference.engine import Engine
from tta4sr.parts.evidence.base import IncrementalBuilder
from tta4sr.parts.evidence.events import Events, Tables
from tta4sr.parts.evidence.index import build_tables
from tta4sr.parts.registry import Source
from tta4sr.parts.scores import LATEST
from tta4sr.policy.text import Policy


class Replay:
    """`events` is the whole log, in the numbers of the engine's candidates."""

    def __init__(self, events: Events, updates: Callable[[str], str]) -> None:
        self.updates = updates  # a scope -> the folder of its working copy's updates
        self.events, self.first_times = events, events.first_times()
        self._builders: dict[Source, IncrementalBuilder] = {}
        # Every trial of a sweep passes the same few rebuilds, so they are all kept.
        self._rebuilt: dict[tuple[Source, int], tuple[Tables, pa.Array]] = {}

    def steps(
        self, engine: Engine, cases: Requests, policy: Policy, schedule: Schedule
    ) -> Iterator[tuple[np.ndarray, Requests, np.ndarray | None]]:
        """For each refresh moment, bring the engine's evidence to it, and yield its requests: their
        rows in `cases`, the requests themselves, and which items are candidates by then."""
        sources, in_model = list(dict.fromkeys(policy.sources)), engine.candidates.in_model
        if not policy.reads_log and self.first_times[:in_model].max() < schedule.start:
            yield np.arange(len(cases)), cases, None  # the model alone sees no change
            return
        moments = schedule.moments(cases.times)
        followers = [self._follower(engine, scope) for scope in policy.scopes]
        order = moments.argsort(kind="stable")
        distinct, starts = np.unique(moments[order], return_index=True)
        for moment, rows in zip(distinct.tolist(), np.split(order, starts[1:]), strict=False):
            is_candidate = self.first_times < moment
            # An item that first appeared since the refresh would be unknown to a live server too.
            some = cases.take(rows)
            items = some.histories.values
            is_known = (items < in_model) | is_candidate[items]
            some = replace(some, histories=some.histories.where(is_known))
            voters = _voters(some.histories)
            for source in sources:
                if source.is_incremental:
                    engine.tables.put(str(source), self._builder(source)(moment, voters))
                else:
                    engine.tables.put(
                        str(source), *self._built(source, schedule.last_rebuild(moment))
                    )
            for follow in followers:
                follow(moment)
            yield rows, some, is_candidate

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

    def _builder(self, source: Source) -> IncrementalBuilder:
        if source not in self._builders:
            follow = plugins.load(source.path).follow
            self._builders[source] = follow(
                self.events.of_kind(source.counted), **dict(source.settings)
            )
        return self._builders[source]

    def _built(self, source: Source, moment: int) -> tuple[Tables, pa.Array]:
        if (source, moment) not in self._rebuilt:
            earlier = self.events.before(moment)
            ids = pa.array(earlier.item_ids, pa.string())
            self._rebuilt[source, moment] = build_tables(earlier, source), ids
        return self._rebuilt[source, moment]


def _voters(histories: Sequences) -> np.ndarray:
    """The items whose rows a part may read: the latest of each history, or of one kind in it."""
    kinds = histories.columns.get("kinds", np.empty(0))
    views = [histories, *(histories.where(kinds == kind) for kind in np.unique(kinds))]
    return np.unique(np.concatenate([view.latest(LATEST).values for view in views]))
