"""How an index file names its columns, and how to copy some of them. It needs no torch."""

import json
from collections.abc import Iterable

from tta4sr import storage
from tta4sr.parts.evidence.registry import Source

CANDIDATES = "candidates"  # under replay, the source of the column that marks items with events
# A column is called SOURCE/TABLE. These were in version 1, which had no others, and keep its names.
_FIRST_COLUMNS = {
    "popularity/count": "count",
    "trend/count": "late_count",
    "cooccurrence/neighbours": "neighbours",
    "cooccurrence/strengths": "neighbour_strengths",
    "transitions/neighbours": "successors",
    "transitions/strengths": "successor_strengths",
    "spectral/factors": "factors",
}
_FULL_NAMES = {short: full for full, short in _FIRST_COLUMNS.items()}


def column_name(source: str, table: str) -> str:
    return _FIRST_COLUMNS.get(f"{source}/{table}", f"{source}/{table}")


def source_and_table(column: str) -> tuple[str, str]:
    source, _, table = _FULL_NAMES.get(column, column).partition("/")
    return source, table


def copy_sources(index_file: str, sources: Iterable[Source], target: str) -> None:
    """Write an index that holds only these sources."""
    wanted = {CANDIDATES, *map(str, sources)}
    with storage.open_parquet(index_file) as file:
        ids, *others = file.schema_arrow.names
        table = file.read([ids, *(name for name in others if source_and_table(name)[0] in wanted)])
    metadata = table.schema.metadata
    kept = [source for source in json.loads(metadata[b"sources"]) if source in wanted]
    metadata |= {b"sources": json.dumps(kept)}
    storage.write_table(target, table.replace_schema_metadata(metadata))
