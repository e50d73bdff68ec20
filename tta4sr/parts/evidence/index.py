"""The evidence index: the tables of several kinds, as one Parquet file with a row per item.

A column is called SOURCE/TABLE. Reading and writing an index need no torch.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tta4sr import storage
from tta4sr.core import plugins
from tta4sr.errors import InputError
from tta4sr.parts.evidence.events import Events, Tables
from tta4sr.parts.registry import Source

FORMAT_VERSION = 2
CANDIDATES = "candidates"  # under replay, the source of the column that marks items with events
_ROWS_AT_ONCE = 8192
# Older files, of version 1 or 2, have short names for these columns.
OLD_COLUMNS = {
    "count": "popularity/count",
    "late_count": "trend/count",
    "neighbours": "cooccurrence/neighbours",
    "neighbour_strengths": "cooccurrence/strengths",
    "successors": "transitions/neighbours",
    "successor_strengths": "transitions/strengths",
    "factors": "spectral/factors",
}


@dataclass(frozen=True)
class Index:
    item_ids: pa.Array
    tables: dict[str, Tables]  # by the text of their source

    @classmethod
    def build(cls, events: Events, sources: Iterable[Source]) -> Self:
        tables = {str(source): build_tables(events, source) for source in dict.fromkeys(sources)}
        if events.in_model is not None:  # its candidates are the items that have an event
            has_events = np.bincount(events.items, minlength=len(events.item_ids)) > 0
            tables |= candidate_tables(has_events, events.in_model)
        return cls(pa.array(events.item_ids, pa.string()), tables)

    def only(self, sources: Iterable[Source]) -> Self:
        wanted = {CANDIDATES, *map(str, sources)}
        return replace(self, tables={k: own for k, own in self.tables.items() if k in wanted})

    def write(self, location: str) -> None:
        columns = {"item_id": self.item_ids}
        for source, tables in self.tables.items():
            for name, array in tables.items():
                column = pa.array(array.ravel())
                if array.ndim == 2:
                    column = pa.FixedSizeListArray.from_arrays(column, array.shape[1])
                columns[f"{source}/{name}"] = column
        table = pa.table(
            columns,
            metadata={
                "format_version": str(FORMAT_VERSION),
                "sources": json.dumps(list(self.tables)),
            },
        )
        with storage.writing(location) as path:  # dictionaries would take twice the time
            pq.write_table(table, path, _ROWS_AT_ONCE, use_dictionary=False, compression="zstd")

    @classmethod
    def read(cls, location: str) -> Self:
        with storage.open_parquet(location) as file:
            metadata = file.schema_arrow.metadata or {}
            tables: dict[str, Tables] = {s: {} for s in json.loads(metadata.get(b"sources", "[]"))}
            version = metadata.get(b"format_version")
            header = {"format_version": version and int(version)}
            storage.check_version(header, location, FORMAT_VERSION)
            for column in file.schema_arrow.names[1:]:
                source, name = _source_and_table(column)
                tables.setdefault(source, {})[name] = _read_column(file, column)
            return cls(file.read(["item_id"])["item_id"].combine_chunks(), tables)


def candidate_tables(has_events: np.ndarray, in_model: int) -> dict[str, Tables]:
    is_in_model = np.arange(len(has_events)) < in_model
    return {CANDIDATES: {"has_events": has_events, "in_model": is_in_model}}


def build_tables(events: Events, source: Source) -> Tables:
    events = events.of_kind(source.counted)
    with plugins.as_input_error(f"{source.name}.build raised"):
        tables = plugins.load(source.path).build(events, **dict(source.settings))
    if not isinstance(tables, dict):
        raise InputError(f"{source.name}.build must return a dict of NumPy arrays")
    for name, array in tables.items():
        is_numeric = isinstance(array, np.ndarray) and array.dtype.kind in "biuf" and array.size
        if not (is_numeric and array.ndim in (1, 2) and len(array) == len(events.item_ids)):
            raise InputError(
                f"{source.name}.build: {name} must be a NumPy array of numbers, [items] or "
                f"[items, width], for all {len(events.item_ids):,} of events.item_ids"
            )
    return tables


def _source_and_table(column: str) -> tuple[str, str]:
    source, _, table = OLD_COLUMNS.get(column, column).partition("/")
    return source, table


def _read_column(file: pq.ParquetFile, name: str) -> np.ndarray:
    """A piece at a time, since reading it whole would triple the memory."""
    start = 0
    for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[name]):
        column = batch[name]
        shape = (column.type.list_size,) if pa.types.is_fixed_size_list(column.type) else ()
        piece = (column.flatten() if shape else column).to_numpy(zero_copy_only=False)
        if not start:
            array = np.empty((file.metadata.num_rows, *shape), piece.dtype)
        array[start : start + len(column)] = piece.reshape(-1, *shape)
        start += len(column)
    return array
