"""Opens a Parquet, JSON Lines or delimited file as batches of rows.

A batch has `row`, the row's number in the file, and a column per role (user, item, time and so on).
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tta4sr.errors import InputError
from tta4sr.ingest import columns, delimited, files, text_layout
from tta4sr.ingest.columns import Wanted
from tta4sr.ingest.options import LogFormat

_SAMPLE_LINES = 1000
_PARQUET_BATCH = 250_000


@dataclass(frozen=True)
class OpenFile:
    format: LogFormat
    columns: dict[str, str]  # role -> the file's name for it
    batches: Iterator[pl.DataFrame]


def open_file(path: str, format: LogFormat, wanted: Wanted) -> OpenFile:
    with files.open_bytes(path) as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet or format == "parquet":
        with _parquet_file(path) as parquet:
            names = _names_by_role(parquet.schema_arrow.names, wanted, path)
        format = "parquet" if format == "auto" else format
        return OpenFile(format, names, _parquet_batches(path, names))
    with files.open_text(path) as file:
        lines = list(islice(file, _SAMPLE_LINES))
    start = next((line.strip() for line in lines if re.search(r'[^\s,;|:"]', line)), "")
    if not start:
        if len(lines) == _SAMPLE_LINES:
            raise InputError(f"{path} starts with {_SAMPLE_LINES:,} empty rows; remove them")
        return OpenFile(format, {}, iter(()))
    if format == "jsonl" or start == "[" or any(map(_looks_like_json, lines[:3])):
        return _open_json(path, lines, "jsonl" if format == "auto" else format, wanted)
    found = text_layout.detect(path, lines, format, wanted)
    names = {role: found.names[position] for role, position in found.positions.items()}
    return OpenFile(found.format, names, delimited.read_delimited(path, found))


def _looks_like_json(line: str) -> bool:
    return line.lstrip("[ \t").replace(" ", "").startswith(('{"', "{'", "{\n"))


def _names_by_role(available: list[str], wanted: Wanted, where: str) -> dict[str, str]:
    return {role: available[at] for role, at in columns.locate(available, wanted, where).items()}


@contextmanager
def _parquet_file(path: str) -> Iterator[pq.ParquetFile]:
    try:
        with files.open_bytes(path) as file, pq.ParquetFile(file) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        cause = str(error).splitlines()[0]
        message = f"cannot read {path} as Parquet ({cause}); copy or export it again"
        raise InputError(message) from error


def _parquet_batches(path: str, names: dict[str, str]) -> Iterator[pl.DataFrame]:
    row = 1
    with _parquet_file(path) as parquet:
        for batch in parquet.iter_batches(_PARQUET_BATCH, columns=list(names.values())):
            values = {role: _as_text(batch[name], role, path) for role, name in names.items()}
            yield pl.DataFrame(values).with_row_index("row", row)
            row += len(batch)


def _as_text(array: pa.Array, role: str, path: str) -> pl.Series:
    """Text, as from any other file, except for times that need no parsing."""
    if isinstance(array.type, pa.UuidType):
        return pl.Series([value and str(value) for value in array.to_pylist()], dtype=pl.String)
    values = pl.Series(array)
    if role == "time" and values.dtype in (pl.Datetime, pl.Date, pl.Int64):
        return values
    if values.dtype.is_float():  # pandas turns integers into floats if one is missing
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    try:
        return values.cast(pl.String)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{path}: the {role} column holds {array.type}; export one text or number per row"
        ) from error


def _open_json(path: str, lines: list[str], format: LogFormat, wanted: Wanted) -> OpenFile:
    sample = {row: _record(path, row, line) for row, line in enumerate(lines, 1) if line.strip()}
    keys = dict.fromkeys(key for record in sample.values() for key in record)
    names = _names_by_role(list(keys), wanted, f"{path}, row {min(sample)}")
    for row, record in sample.items():
        for name in names.values():
            if isinstance(record.get(name), list | dict):
                problem = f"{files.quoted(name)} holds several values; give one event per line"
                raise files.fault(path, row, problem)
    return OpenFile(format, names, _json_batches(path, names))


def _json_batches(path: str, names: dict[str, str]) -> Iterator[pl.DataFrame]:
    schema = dict.fromkeys(names.values(), pl.String)
    first_row = 1
    with files.open_text(path) as file:
        for block in files.blocks(file):
            lines = delimited.numbered_lines(block, first_row)
            first_row += len(lines)
            lines = lines.filter(pl.col("line").str.contains(r"\S"))
            try:
                table = pl.read_ndjson(block.encode(), schema=schema)
                # Polars reads a JSON number as a float, which rounds a time of this many digits.
                rounded = (
                    "time" in names and table[names["time"]].str.contains(r"\d{10}\.\d{6}").any()
                )
                is_exact = len(table) == len(lines) and not rounded
            except pl.exceptions.PolarsError:
                is_exact = False
            if not is_exact:  # Python's parser is slower, but reads NaN and names a bad row
                records = [_record(path, row, line) for row, line in lines.iter_rows()]
                values = {name: [record.get(name) for record in records] for name in schema}
                table = pl.DataFrame(values, schema, strict=False)
            yield pl.DataFrame({"row": lines["row"]} | {role: table[names[role]] for role in names})


def _float_text(text: str) -> str:
    return text.removesuffix(".0")  # to match Polars' parser, which reads 5.0 as "5"


def _record(path: str, row: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(
            line, parse_int=str, parse_float=_float_text, parse_constant=lambda _: None
        )
    except (ValueError, RecursionError):
        record = None
    if isinstance(record, dict):
        return record
    if line.lstrip().startswith("["):
        problem = "this is a JSON array; write one object per line, as `jq -c '.[]'` does"
    else:
        problem = (
            f"{files.quoted(line.strip())} is not a whole JSON object; "
            "correct or remove it, so that each line holds one"
        )
    raise files.fault(path, row, problem)
