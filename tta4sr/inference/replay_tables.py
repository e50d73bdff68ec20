"""A source's evidence at any moment of a replay: counted from the log, or read from a record.

A sweep passes the same moments in every trial. So it counts once and records the tables, and its
workers map the record. They need not hold the log, and more of them add no counting.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tta4sr import storage
from tta4sr.core import plugins
from tta4sr.parts.evidence.base import IncrementalBuilder
from tta4sr.parts.evidence.events import VOTERS, Events, Tables
from tta4sr.parts.evidence.index import build_tables
from tta4sr.parts.registry import Source

_ALIGNMENT = 64  # bytes
Place = tuple[str, int, tuple[int, ...]]  # of a table in a file: its dtype, offset and shape


class CountedTables:
    """`events` is the whole log, in the numbers of the engine's candidates."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self._builders: dict[Source, IncrementalBuilder] = {}
        self._rebuilt: dict[tuple[Source, int], Tables] = {}  # they are few, and each pass has them

    def __call__(self, source: Source, moment: int, voters: np.ndarray) -> Tables:
        if source.is_incremental:
            if source not in self._builders:
                events, settings = self.events.of_kind(source.counted), dict(source.settings)
                self._builders[source] = plugins.load(source.path).follow(events, **settings)
            tables = self._builders[source](moment, voters)
            return tables | {VOTERS: voters} if "neighbours" in tables else tables
        if (source, moment) not in self._rebuilt:
            self._rebuilt[source, moment] = self._built(source, moment)
        return self._rebuilt[source, moment]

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

    def record(self, source: Source, voters: Mapping[int, np.ndarray], folder: str) -> None:
        """Store its tables at each moment of `voters`."""
        places, file = {}, _file(folder, source)
        with storage.writing(file) as path, Path(path).open("wb") as out:
            for moment in sorted(voters):
                tables = self(source, moment, voters[moment])
                places[str(moment)] = {name: _append(out, table) for name, table in tables.items()}
                self._rebuilt.clear()
        storage.write_json(f"{file}.json", places)
        self._builders.clear()


class RecordedTables:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._files: dict[Source, tuple[BinaryIO, dict[str, dict[str, Place]]]] = {}
        self._latest: dict[Source, tuple[int, Tables]] = {}  # the engine keeps what it knows

    def __call__(self, source: Source, moment: int, voters: np.ndarray) -> Tables:
        if source not in self._files:
            with storage.local_copy(location := _file(self.folder, source)) as path:
                opened = Path(path).open("rb")  # and so outlives a temporary copy  # noqa: SIM115
            self._files[source] = opened, storage.read_json(f"{location}.json")
        if self._latest.get(source, [None])[0] != moment:
            file, places = self._files[source]
            self._latest[source] = (
                moment,
                {
                    name: np.asarray(np.memmap(file, dtype, "c", offset, tuple(shape)))
                    for name, (dtype, offset, shape) in places[str(moment)].items()
                },
            )
        tables = self._latest[source][1]
        assert VOTERS not in tables or np.isin(voters, tables[VOTERS], kind="table").all()
        return tables


def _file(folder: str, source: Source) -> str:
    return storage.join(folder, storage.digest(str(source)))


def _append(file: BinaryIO, table: np.ndarray) -> Place:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    place = table.dtype.str, file.tell(), table.shape
    table.tofile(file)
    return place
