"""Tasks that build the tables that policies score from, and write them to a file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.data.protocol import Split
from tta4sr.data.schedule import Schedule
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.inference.candidates import number_log
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.model_tables.table_file import TableFile
from tta4sr.parts.registry import Source
from tta4sr.policy.text import Policy

if TYPE_CHECKING:
    import torch

FIRST_TIMES = "first_times.parquet"  # in a record, of the dataset's items


@dataclass(frozen=True)
class TableTask:
    """Plain data, which some worker calls once."""

    model: str
    sources: tuple[Source, ...]
    out: str

    runs_model = False  # and so is worth a GPU
    work = 2.0  # roughly, in passes over validation with one operator; only for a progress bar

    def is_needed_by(self, policy: Policy) -> bool:
        return any(part.source in self.sources for part in policy.parts)

    def __call__(self, device: Callable[[], "torch.device"]) -> None:
        """`device` gives the worker's. It imports torch, which takes seconds."""
        raise NotImplementedError


@dataclass(frozen=True)
class IndexTask(TableTask):
    """An evaluation's evidence is from training rows alone, so that no target can reach it."""

    dataset: str
    moment: int | None = None  # given only for an index to serve from, which counts every event

    def __call__(self, device: object = None) -> None:
        data, catalogue = Dataset.open(self.dataset), ModelCard.open(self.model).catalogue
        if self.moment is None:
            log, until = data.training_log(), data.training_end()
        else:
            log, until = data.whole_log, self.moment
        _, events = number_log(data.protocol, catalogue, log, data.item_table)
        Index.build(replace(events, until=until), self.sources).write(self.out)


@dataclass(frozen=True)
class RecordTask(TableTask):
    """Counts evidence through a replay, for the requests of `inputs` under each schedule."""

    inputs: Inputs
    schedules: tuple[tuple[Split, Schedule], ...]

    def __call__(self, device: object = None) -> None:
        from tta4sr.inference.replay import by_moment, counted_at, voters_of  # which need torch
        from tta4sr.inference.replay_tables import CountedTables

        data, catalogue = self.inputs.open_dataset(), ModelCard.open(self.model).catalogue
        log = Dataset.open(data.location).whole_log
        candidates, events = number_log(data.protocol, catalogue, log, data.item_table)
        numbers, first_times = candidates.numbers(log.item_ids), events.first_times()
        del log
        steps = []
        for split, schedule in self.schedules:
            found = data.locate(split)
            usual = found.load(schedule.moments(found.times)).translate(numbers)
            is_main = schedule == self.inputs.schedule
            for requests in [usual, usual.for_nightly_lists()] if is_main else [usual]:
                for moment, _, some in by_moment(requests, schedule, first_times, len(catalogue)):
                    steps.append((schedule, moment, voters_of(some.histories)))
        counted = CountedTables(events)
        for source in self.sources:
            voters: dict[int, np.ndarray] = {}
            for schedule, moment, own in steps:
                moment = counted_at(source, schedule, moment)
                voters[moment] = np.union1d(voters.get(moment, own), own)
            counted.record(source, voters, self.inputs.recorded)
        storage.write_bytes(self.out, b"")


class ModelTablesTask(TableTask):
    runs_model = True

    def __call__(self, device: Callable[[], "torch.device"]) -> None:
        from tta4sr.inference.engine import Engine  # the driver does not need torch

        engine = Engine.load(self.model, device())
        tables = {str(source): engine.model_table(source) for source in self.sources}
        TableFile(self.out, ModelCard.open(self.model).fingerprint).write(tables)
