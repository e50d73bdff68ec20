"""Opens a Parquet, JSON or delimited file as batches of rows.

A batch has `row`, the row's number in the file, and a column per role (user, item, time and so on).
Values are text, but for Parquet's times. A row that holds a list of events gives a row for each.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import polars as pl

from tta4sr import limits
from tta4sr.core.ids import ROUNDED, plain
from tta4sr.errors import InputError
from tta4sr.ingest import delimited, files, parquet
from tta4sr.ingest.columns import (
    JOINERS,
    NEEDED,
    ONE_PER_ROW,
    Columns,
    Field,
    Keys,
    Wanted,
    fields_of,
    locate_fields,
)
from tta4sr.ingest.options import LogFormat

Record = dict[str, Any]
Blocks = Iterator[tuple[int, str]]

_SAMPLE_LINES = 1000
_JSON_SAMPLES = 1000, 30_000, 500_000  # records; the next is read if one lacks a needed key
_JSON_START = re.compile(r"""\A\s*\[\s*$|^[\[ \t]*\{\s*["']""", re.MULTILINE)
# What may stand before a record: an array's punctuation, a comment or a code fence.
_NEXT_RECORD = re.compile(r"(?:[\s,\[\]]|(?://|#|```)[^{}\n]*\n)*+(?=.)")
# Numbers that Polars would round, or respell so that no one sees that they were rounded.
_LOSSY = r'"\s*:\s*-?([\d.]+[eE]\+|\d\.\d+[eE]\d|\d{16,}\.|\d{10}\.\d{6})'
# Numbers stay text, so that no id or time is rounded. An id that was rounded stays recognisable.
_JSON = json.JSONDecoder(
    parse_int=str,
    parse_float=lambda text: text if re.match(ROUNDED, text) else plain(text),
    parse_constant=lambda _: None,
)


@dataclass(frozen=True)
class OpenFile:
    format: LogFormat
    columns: Columns
    batches: Iterator[pl.DataFrame]  # without the columns that come from folders' names
    first_event: int = 0  # the rows before this one are records of another sort

    def __iter__(self) -> Iterator[pl.DataFrame]:
        values = {role: pl.lit(text, pl.String) for role, text in self.columns.constants.items()}
        return (batch.with_columns(**values) for batch in self.batches)


def open_file(path: str, format: LogFormat, wanted: Wanted, encoding: str) -> OpenFile:
    if format == "parquet" or next(files.content(path), b"").startswith(b"PAR1"):
        columns, keys = locate_fields(fields_of(parquet.example_row(path)), wanted, path)
        format = "parquet" if format == "auto" else format
        return OpenFile(format, columns, parquet.read_batches(path, keys))
    lines: dict[int, str] = {}
    for row, line in files.lines(path, encoding):
        if re.search(r'[^\s,;|:"]', line):
            lines[row] = line[:100_000]
        if len(lines) == _SAMPLE_LINES:
            break
    if not lines:
        return OpenFile(format, Columns({}, {}, {}), iter(()))
    if format == "jsonl" or _JSON_START.search("\n".join(islice(lines.values(), 3))):
        return _open_json(path, "jsonl" if format == "auto" else format, wanted, encoding)
    layout = delimited.find_layout(path, lines, format, wanted)
    return OpenFile(layout.format, layout.columns, delimited.read_batches(path, encoding, layout))


def _open_json(path: str, format: LogFormat, wanted: Wanted, encoding: str) -> OpenFile:
    """A feed may start with records of another sort, such as its catalogue, so look further on."""
    for sample in _JSON_SAMPLES:
        rows_by_shape: dict[tuple[Field, ...], list[int]] = {}
        blocks = files.blocks(path, encoding)
        records = (found for row, text in blocks for found in _records(path, row, text, blocks))
        for row, record in islice(records, sample):
            rows_by_shape.setdefault(tuple(dict.fromkeys(fields_of(record))), []).append(row)
        starts = (rows[0] for shape, rows in rows_by_shape.items() if _has_ids(shape, wanted, path))
        first_event = next(starts, 0)
        shapes = [shape for shape, rows in rows_by_shape.items() if rows[-1] >= first_event]
        try:
            columns, keys = locate_fields(chain(*shapes), wanted, path)
        except InputError as error:
            refusal = error
        else:
            return OpenFile(format, columns, _json_batches(path, encoding, keys), first_event)
    raise refusal


def _has_ids(fields: tuple[Field, ...], wanted: Wanted, path: str) -> bool:
    try:
        locate_fields(
            fields, {role: wanted[role] for role in wanted.keys() & {"user", "item"}}, path
        )
    except InputError:
        return False
    return True


def _records(path: str, row: int, text: str, blocks: Blocks) -> Iterator[tuple[int, Record]]:
    """Each object that starts in `text`, with its row. They may stand in an array, and span lines,
    so the last may go on in the next of the `blocks`."""
    start = end = 0
    text = re.sub(r",(?=[ \t]*\}[ \t]*$)", "", text, flags=re.M)  # left behind by an edit
    while found := _NEXT_RECORD.match(text, end):
        previous, start = start, found.end()
        row += text.count("\n", previous, start)
        try:
            record, end = _JSON.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            is_cut = getattr(error, "pos", None) == len(text) < start + limits.LINE_LENGTH
            if is_cut and (more := next(blocks, None)):
                text, start, end = text[start:] + more[1], 0, 0
                continue
            record = None
        if type(record) is not dict:
            line = files.quoted(text[start : text.find("\n", start)])
            raise files.fault(path, row, f"{line} is not a whole JSON object; correct or remove it")
        yield row, record


def _json_batches(path: str, encoding: str, keys: dict[str, Keys]) -> Iterator[pl.DataFrame]:
    for first_row, block in (blocks := files.blocks(path, encoding)):
        if (table := _parse_standard(block, keys)) is not None:
            yield table.with_row_index("row", first_row)
            continue
        records = _records(path, first_row, block, blocks)
        if around := keys.get("item", ())[:-1]:
            records = ((row, one) for row, record in records for one in _exploded(record, around))
        while batch := list(islice(records, 10_000)):
            yield _as_table(batch, keys, path)


def _parse_standard(block: str, keys: dict[str, Keys]) -> pl.DataFrame | None:
    """Several times as fast as Python's decoder. None unless each line is one event, whose values
    Polars reads exactly."""
    try:
        table = pl.read_ndjson(block.encode(), schema=_schema(list(keys.values())))
    except pl.exceptions.PolarsError:
        return None
    values = {}
    for role, (outermost, *inner) in keys.items():
        values[role] = table[outermost]
        for key in inner:
            values[role] = values[role].struct.unnest()[key]
    has_lists = any(column.str.contains(r"^[\[{]").any() for column in values.values())
    if has_lists or len(table) != block.count("\n") or pl.Series([block]).str.contains(_LOSSY)[0]:
        return None
    return pl.DataFrame(values)


def _schema(fields: list[Keys]) -> dict[str, Any]:
    """Text at the end of each field's keys, and records on the way."""
    inner = {keys[0]: [other[1:] for other in fields if other[0] == keys[0]] for keys in fields}
    return {
        key: pl.Struct(_schema(rests)) if all(rests) else pl.String for key, rests in inner.items()
    }


def _as_table(batch: list[tuple[int, Record]], keys: dict[str, Keys], path: str) -> pl.DataFrame:
    rows, events = zip(*batch, strict=True)
    table = {"row": pl.Series(rows, dtype=pl.UInt32)}
    for role in keys:
        values: Any = events
        for key in keys[role]:
            values = [value.get(key) if type(value) is dict else None for value in values]
        try:
            table[role] = pl.Series(values, dtype=pl.String)
        except (TypeError, UnicodeError):  # some are not plain text
            for row, value in zip(rows, values, strict=True):
                if role in NEEDED and isinstance(value, list | dict):
                    problem = f"{files.quoted('.'.join(keys[role]))} holds several values"
                    raise files.fault(path, row, f"{problem}; {ONE_PER_ROW}") from None
            table[role] = pl.Series([_text(value, role) for value in values], dtype=pl.String)
    return pl.DataFrame(table)


def _exploded(value: Any, keys: Keys) -> list[Any]:
    """A copy of `value` for each record in the lists along `keys`, and one for an empty list."""
    if type(value) is list:
        return [one for part in value or [None] for one in _exploded(part, keys)]
    if keys and type(value) is dict:
        return [value | {keys[0]: one} for one in _exploded(value.get(keys[0]), keys[1:])]
    return [value]


def _text(value: Any, role: str) -> str | None:
    if isinstance(value, list) and role in JOINERS:
        return JOINERS[role].join(_text(part, role) or "" for part in value)
    if isinstance(value, str):  # JSON can spell half of a character, which UTF-8 cannot
        return value.encode(errors="backslashreplace").decode()
    return json.dumps(value) if isinstance(value, bool) else None
