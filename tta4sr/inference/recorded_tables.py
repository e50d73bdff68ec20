"""A record of a replay's evidence: each source's tables at the moments that a sweep needs.

A sweep passes the same moments in every trial. So it counts once, and its workers map the record.
They need not hold the log, and more of them add no counting. A source has one file of bare arrays,
and beside it their places as JSON.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tta4sr import storage
from tta4sr.parts.evidence.events import VOTERS, Tables
from tta4sr.parts.registry import Source

Place = tuple[str, int, tuple[int, ...]]  # of a table in a file: its dtype, offset and shape
_ALIGNMENT = 64  # bytes


class RecordedTables:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._files: dict[Source, tuple[BinaryIO, dict[str, dict[str, Place]]]] = {}
        self._latest: dict[Source, tuple[int, Tables]] = {}  # the engine keeps what it has loaded

    def write(self, source: Source, by_moment: Iterable[tuple[int, Tables]]) -> None:
        places, location = {}, self._location(source)
        with storage.writing(location) as path, Path(path).open("wb") as file:
            for moment, tables in by_moment:
                places[str(moment)] = {name: _append(file, x) for name, x in tables.items()}
        storage.write_json(f"{location}.json", places)

    def __call__(self, source: Source, moment: int, voters: np.ndarray) -> Tables:
        if source not in self._files:
            with storage.local_copy(location := self._location(source)) as path:
                opened = Path(path).open("rb")  # noqa: SIM115 (it outlives a temporary copy)
            self._files[source] = opened, storage.read_json(f"{location}.json")
        if source not in self._latest or self._latest[source][0] != moment:
            file, places = self._files[source]
            tables = {
                name: np.asarray(np.memmap(file, dtype, "c", offset, tuple(shape)))
                for name, (dtype, offset, shape) in places[str(moment)].items()
            }
            self._latest[source] = moment, tables
        tables = self._latest[source][1]
        if source.is_incremental and VOTERS in tables:
            assert np.isin(voters, tables[VOTERS], kind="table").all()
        return tables

    def _location(self, source: Source) -> str:
        return storage.join(self.folder, storage.digest(str(source)))


def _append(file: BinaryIO, table: np.ndarray) -> Place:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    place = table.dtype.str, file.tell(), table.shape
    table.tofile(file)
    return place
