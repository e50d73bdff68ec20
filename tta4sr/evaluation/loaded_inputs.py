"""A worker's model and dataset, loaded and joined by item id."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from tta4sr.backbones.card import ModelCard
from tta4sr.data.cases import Cases
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import KeyLabels
from tta4sr.data.requests import Split, opens_request
from tta4sr.data.schedule import Schedule
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.inference.candidates import number_log
from tta4sr.inference.engine import Engine
from tta4sr.inference.replay import Replay
from tta4sr.policy.rules import Rules
from tta4sr.policy.text import Policy


class LoadedInputs:
    def __init__(self, inputs: Inputs, device: torch.device) -> None:
        self.inputs, self.dataset = inputs, Dataset.open(inputs.dataset)
        candidates = None
        if inputs.schedule:
            catalogue, ids = ModelCard.open(inputs.model).catalogue, self.dataset.items["item_id"]
            _, log, times = self.dataset.whole_log
            candidates, events = number_log(catalogue, ids, log, times, is_open=True)
            self._replay = Replay(events)
        index, users, answers = inputs.index_file, inputs.batch_size, inputs.answers_file
        self.engine = Engine.load(inputs.model, device, index, users, candidates, answers)
        self.labels = KeyLabels.open(inputs.key_labels) if inputs.key_labels else None
        self.numbers = self.engine.candidates.numbers(self.dataset.items["item_id"])
        self.rules = inputs.rules.resolve(self.engine.candidates)

    def cases(self, split: Split, start: int = 0, stop: int | None = None) -> Cases:
        """The histories and targets of users start..stop, in the dataset's item numbers."""
        cases = self.dataset.cases(split, start, stop)
        if self.inputs.schedule:
            requests, rows = self.dataset.requests[split], slice(start, stop)
            since = self._since_refresh[requests.firsts[rows]]
            cases = replace(cases, at_refresh=cases.histories.lengths - since)
        if self.labels:
            self.labels.check(self.dataset, split)
            cases = self.labels.attach(cases, start, stop)
        return self.inputs.sample.select(cases) if self.inputs.sample else cases

    @cached_property
    def _since_refresh(self) -> np.ndarray:
        """For each event of a replay, how many its user has had since the latest refresh."""
        assert self.inputs.schedule
        _, log, times = self.dataset.whole_log
        is_first = opens_request(log.owners, self.inputs.schedule.moments(times))
        numbers = np.arange(len(times), dtype=np.int32)
        return numbers - np.maximum.accumulate(numbers * is_first)

    def translate(self, cases: Cases) -> Cases:
        """Renumber the items as the engine does."""
        return cases.translate(self.numbers)

    def steps(
        self, cases: Cases, policies: list[Policy], schedule: Schedule | None = None
    ) -> Iterator[tuple[np.ndarray, Cases, Rules]]:
        """The cases in groups that the engine can score at once under these policies, each with its
        rows in `cases` and its rules. Under replay a group is valid only until the next."""
        if not (schedule := schedule or self.inputs.schedule):
            yield np.arange(len(cases)), cases, self.rules
            return
        sources = [source for policy in policies for source in policy.sources]
        for rows, some, candidates in self._replay.steps(self.engine, cases, sources, schedule):
            yield rows, some, self.rules.within(candidates)

    def ranks(self, cases: Cases, policy: Policy, seed: int, *keep_seen: bool) -> np.ndarray:
        """[seen-item rules, targets]."""
        ranks = np.empty((len(keep_seen), len(cases.targets)), np.int32)
        for rows, some, rules in self.steps(cases, [policy]):
            for found, rule in zip(ranks, keep_seen, strict=True):
                given = policy, seed, replace(rules, keep_seen=rule)
                found[cases.target_rows(rows)] = self.engine.ranks(
                    some.histories, some.baskets, *given
                )
        return ranks
