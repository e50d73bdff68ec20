"""Makes a sweep's record of a replay's evidence, and reads from it what needs no request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.data.protocol import PERIODS, Split
from tta4sr.data.schedule import Schedule
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.evaluation.indexing import TableTask
from tta4sr.inference.candidates import Candidates, number_items, number_log
from tta4sr.inference.recorded_tables import RecordedTables
from tta4sr.parts.evidence.events import VOTERS, Tables
from tta4sr.parts.evidence.index import Index, candidate_tables
from tta4sr.parts.registry import Source

_FIRST_TIMES = "first_times.parquet"  # of the dataset's items
_LATEST, _BYTES_PER_VOTER = 50, 1600  # about so many events of a history vote, each for 200 items


@dataclass(frozen=True)
class RecordTask(TableTask):
    """Counts for the requests of `inputs` under each schedule, and for all items at the `end`."""

    inputs: Inputs
    schedules: tuple[tuple[Split, Schedule], ...]
    end: int

    def __call__(self, device: object = None) -> None:
        from tta4sr.inference.replay import CountedTables, by_moment, counted_at, voters_of

        data, catalogue = self.inputs.open_dataset(), ModelCard.open(self.model).catalogue
        # A sampled dataset would keep the whole log in its cache for nothing.
        log = (Dataset.open(data.location) if data.in_sample else data).whole_log
        candidates, events = number_log(data.protocol, catalogue, log, data.item_table)
        numbers, first_times = candidates.numbers(log.item_ids), events.first_times()
        del log
        steps = []
        for split, schedule in self.schedules:
            found = data.locate(split)
            usual = found.load(schedule.moments(found.times)).translate(numbers)
            has_nights = schedule == self.inputs.schedule
            for requests in [usual, usual.for_nightly_lists()] if has_nights else [usual]:
                for moment, _, some in by_moment(requests, schedule, first_times, len(catalogue)):
                    steps.append((schedule, moment, voters_of(some.histories)))

        def through_time(source: Source) -> Iterator[tuple[int, Tables]]:
            counted, voters = CountedTables(events), {self.end: np.arange(len(candidates))}
            for schedule, moment, own in steps:
                moment = counted_at(source, schedule, moment)
                voters[moment] = np.union1d(voters.get(moment, own), own)
            for moment in sorted(voters):
                yield moment, counted(source, moment, voters[moment])
                counted.rebuilt.clear()

        for source in self.sources:
            RecordedTables(self.inputs.recorded).write(source, through_time(source))
        storage.write_bytes(self.out, b"")


def record_size(data: Dataset, schedule: Schedule) -> int:
    """The most bytes that one source takes at the schedule's moments: a number for each item, or
    the neighbours of each voter."""
    items, size = len(data.items), 0
    for found in map(data.locate, PERIODS):
        _, moments = np.unique(schedule.moments(found.times), return_inverse=True)
        voters = np.bincount(moments, found.ends.clip(max=_LATEST)).clip(max=items)
        size += int(np.maximum(4 * items, _BYTES_PER_VOTER * voters).sum())
    return size


def write_first_times(data: Dataset, folder: str) -> None:
    table = pa.table({"first": data.whole_log.first_times()})
    storage.write_table(storage.join(folder, _FIRST_TIMES), table)


def read_candidates(data: Dataset, card: ModelCard, folder: str) -> tuple[Candidates, np.ndarray]:
    """With each one's first event, or the end of time if it has none."""
    ids = data.items["item_id"].combine_chunks()
    own = storage.read_table(storage.join(folder, _FIRST_TIMES))["first"].to_numpy()
    candidates = number_items(data.protocol, card.catalogue, ids, own)
    first_times = np.full(len(candidates), np.iinfo(np.int64).max)
    first_times[candidates.numbers(ids)] = own
    return candidates, first_times


def read_index(
    data: Dataset, card: ModelCard, folder: str, sources: Iterable[Source], end: int
) -> Index:
    candidates, first_times = read_candidates(data, card, folder)
    recorded, every = RecordedTables(folder), np.arange(len(candidates))
    tables = {}
    for source in sources:
        own = tables[str(source)] = dict(recorded(source, end, every))
        if source.is_incremental:
            own.pop(VOTERS, None)
    tables |= candidate_tables(first_times < end, candidates.in_model)
    return Index(candidates.ids.cast(pa.string()), tables)
