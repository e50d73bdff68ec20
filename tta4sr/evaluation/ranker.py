"""Ranks requests under passes. The workers of `eval` and of `sweep` both rank through here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter

import numpy as np
import torch

from tta4sr.backbones.card import ModelCard
from tta4sr.core.sequences import CONTEXT, PAD, Sequences
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import KeyLabels
from tta4sr.data.protocol import Requests, Split
from tta4sr.evaluation.evaluation import Inputs, Pass
from tta4sr.evaluation.record import read_candidates
from tta4sr.inference.candidates import number_log
from tta4sr.inference.engine import Engine
from tta4sr.inference.opaque_scores import OpaqueScorer
from tta4sr.inference.recorded_tables import RecordedTables
from tta4sr.inference.replay import CountedTables, Replay
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Policy

LISTED = 10  # items, in a detailed pass's lists
_TIMED = 40  # requests per worker and detailed pass that are also served one at a time


@dataclass
class Ranked:
    """What one pass has found."""

    ranks: np.ndarray  # [seeds, targets]
    lists: np.ndarray | None  # [requests, LISTED] with PAD at the end, for a detailed pass
    seconds: float = 0.0  # for one seed
    similarity: float = 0.0  # summed over the requests
    latencies: list[float] = field(default_factory=list)  # seconds for single requests


class Ranker:
    """One model and one dataset, loaded and joined by item id."""

    def __init__(self, inputs: Inputs, device: torch.device) -> None:
        self.inputs, self.dataset = inputs, inputs.open_dataset()
        ids, candidates = self.dataset.items["item_id"], None
        if inputs.schedule:
            self._replay = _replay(inputs, self.dataset)
            candidates = self._replay.candidates
        index, users, answers = inputs.index_file, inputs.batch_size, inputs.answers_file
        self.engine = Engine.load(inputs.model, device, index, users, candidates, answers)
        if isinstance(self.engine.scorer, OpaqueScorer):  # so that it scores each batch only once
            budget = self.engine.budget
            self.engine.budget = replace(budget, users=min(budget.users, budget.tile_users))
        self.labels = KeyLabels.open(inputs.key_labels) if inputs.key_labels else None
        self.numbers = self.engine.candidates.numbers(ids)
        self.rules = inputs.rules.resolve(self.engine.candidates)
        self._timed = Counter[Pass]()

    def requests(
        self, split: Split, start: int = 0, stop: int | None = None, for_nightly: bool = False
    ) -> Requests:
        """Those that the inputs select from a range of the dataset, in its item numbers.

        Ask `for_nightly` if a nightly pass is to rank them.
        """
        found = self.dataset.locate(split, start, stop)
        schedule = self.inputs.schedule if for_nightly else None
        requests = found.load(schedule.moments(found.times) if schedule else None)
        if self.labels:
            self.labels.check(self.dataset, split)
            requests = self.labels.attach(requests, start, stop)
        return requests

    def translate(self, requests: Requests) -> Requests:
        """Renumber the items as the engine does. `rank` and `steps` take those numbers."""
        return requests.translate(self.numbers)

    def rank(
        self,
        requests: Requests,
        passes: Sequence[Pass],
        seeds: Sequence[int],
        similarity: bool = False,
    ) -> dict[Pass, Ranked]:
        engine, found = self.engine, {}
        for one in passes:
            lists = np.full((len(requests), LISTED), PAD) if one.is_detailed else None
            found[one] = Ranked(np.empty((len(seeds), len(requests.targets)), np.int32), lists)
        for one, rows, some, rules in self.steps(requests, passes):
            own, distinct = found[one], seeds if one.policy.is_random else seeds[:1]
            started = perf_counter() - engine.setup_seconds
            lists = None if own.lists is None else own.lists[rows]
            ranks = [
                engine.bind(one.policy, rules, seed).ranks(
                    some.histories, some.baskets, lists if seed == seeds[0] else None, one.depth
                )
                for seed in distinct
            ]
            own.seconds += (perf_counter() - engine.setup_seconds - started) / len(distinct)
            own.ranks[:, requests.target_rows(rows)] = ranks
            if similarity:
                cosines = engine.similarities(some.histories, one.policy, seeds[0])
                own.similarity += float(np.nansum(cosines, dtype=np.float64))
            if own.lists is not None:
                own.lists[rows] = lists
                own.latencies += self._time_singly(some.histories, one, seeds[0], rules)
        return found

    def steps(
        self, requests: Requests, passes: Sequence[Pass]
    ) -> Iterator[tuple[Pass, np.ndarray, Requests, CandidateMask]]:
        """Each pass's requests in groups that the engine can score at once, with their rows in
        `requests` and their rules. A group is valid only until the next, as the evidence moves on.

        Passes that need the same evidence go through time together, so it only moves forward.
        """
        alike = defaultdict(list)
        for one in passes:
            schedule = one.schedule or self.inputs.schedule
            alike[schedule, one.is_nightly, one.policy.reads_log].append(one)
        for (schedule, is_nightly, _), own in alike.items():
            unread = CONTEXT.difference(*(one.policy.context for one in own))
            asked = replace(requests, histories=requests.histories.without_columns(unread))
            asked = asked.for_nightly_lists() if is_nightly else asked
            groups: Iterable[tuple[np.ndarray, Requests, np.ndarray | None]]
            groups = [(np.arange(len(asked)), asked, None)]
            if schedule:
                together = Policy(tuple(part for one in own for part in one.policy.parts))
                groups = self._replay.steps(self.engine, asked, together, schedule)
            for rows, some, candidates in groups:
                rules = self.rules.within(candidates)
                for one in own:
                    yield one, rows, some, replace(rules, keep_seen=one.keep_seen)

    def _time_singly(
        self, histories: Sequences, one: Pass, seed: int, rules: CandidateMask
    ) -> list[float]:
        count, seconds = min(len(histories), _TIMED - self._timed[one]), []
        if not count:
            return []
        self._timed[one] += count
        server = self.engine.bind(one.policy, rules, seed)
        server.prune_lists()
        for row in [0, *range(count)]:
            history, started = histories.take(np.array([row])), perf_counter()
            server.top(history, LISTED)
            seconds.append(perf_counter() - started)
        return seconds[1:]  # the first call warms up


def _replay(inputs: Inputs, data: Dataset) -> Replay:
    card = ModelCard.open(inputs.model)
    updates = partial(inputs.updates_folder, card)
    if not inputs.recorded:
        log = data.whole_log
        candidates, events = number_log(data.protocol, card.catalogue, log, data.item_table)
        return Replay(candidates, events.first_times(), CountedTables(events), updates)
    candidates, first_times = read_candidates(data, card, inputs.recorded)
    return Replay(candidates, first_times, RecordedTables(inputs.recorded), updates)
