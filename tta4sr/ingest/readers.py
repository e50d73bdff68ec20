"""Opens a Parquet, JSON Lines or delimited file as batches of rows.

A batch has `row`, the row's number in the file, and a column per role (user, item, time and so on).
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from tta4sr.core.ids import ROUNDED, plain
from tta4sr.errors import InputError
from tta4sr.ingest import columns, delimited, files, parquet, text_layout
from tta4sr.ingest.columns import Wanted
from tta4sr.ingest.finding import partition_values
from tta4sr.ingest.options import LogFormat

_SAMPLE_LINES = 1000
# JSON numbers that Polars would round, or respell so that no one sees that they were rounded.
_LOSSY = r'"\s*:\s*-?([\d.]+[eE]\+|\d\.\d+[eE]\d|\d{16,}\.|\d{10}\.\d{6})'


@dataclass(frozen=True)
class OpenFile:
    format: LogFormat
    columns: dict[str, str]  # role -> the file's name for it
    batches: Iterator[pl.DataFrame]


def open_file(path: str, format: LogFormat, wanted: Wanted, encoding: str) -> OpenFile:
    """A role that the file has no column for is taken from its partition folders."""
    values, from_folders = partition_values(path), dict[str, str]()
    while True:
        try:
            in_file = {role: choice for role, choice in wanted.items() if role not in from_folders}
            opened = _open(path, format, in_file, encoding)
            break
        except columns.MissingColumn as error:
            names = list(values)
            if not (error.role and (found := columns.named(names, error.role, wanted[error.role]))):
                raise
            from_folders[error.role] = names[found[0]]
    chosen = opened.columns | from_folders
    if "time" in chosen and chosen.keys().isdisjoint(columns.PARTNERS):
        unused = [name for name in values if name not in from_folders.values()]
        from_folders |= columns.time_partner(chosen["time"], unused, not wanted["time"])
    constants = {role: pl.lit(values[name], pl.String) for role, name in from_folders.items()}
    batches = (batch.with_columns(**constants) for batch in opened.batches)
    return OpenFile(opened.format, opened.columns | from_folders, batches)


def _open(path: str, format: LogFormat, wanted: Wanted, encoding: str) -> OpenFile:
    with files.open_text(path, encoding) as file:
        is_parquet = file.buffer.read(4) == b"PAR1"
    if is_parquet or format == "parquet":
        names = _names_by_role(parquet.column_names(path), wanted, path)
        format = "parquet" if format == "auto" else format
        return OpenFile(format, names, parquet.read_batches(path, names))
    lines = files.first_lines(path, encoding, _SAMPLE_LINES)
    start = next((line.strip() for line in lines if re.search(r'[^\s,;|:"]', line)), "")
    if not start:
        if len(lines) == _SAMPLE_LINES:
            raise InputError(f"{path} starts with {_SAMPLE_LINES:,} empty rows; remove them")
        return OpenFile(format, {}, iter(()))
    if format == "jsonl" or start == "[" or any(map(_looks_like_json, lines[:3])):
        names = _json_names(path, lines, wanted)
        format = "jsonl" if format == "auto" else format
        return OpenFile(format, names, _json_batches(path, encoding, names))
    found = text_layout.detect(path, lines, format, wanted)
    names = {role: found.names[position] for role, position in found.positions.items()}
    return OpenFile(found.format, names, delimited.read_delimited(path, encoding, found))


def _looks_like_json(line: str) -> bool:
    return line.lstrip("[ \t").replace(" ", "").startswith(('{"', "{'", "{\n"))


def _names_by_role(available: list[str], wanted: Wanted, where: str) -> dict[str, str]:
    return {role: available[at] for role, at in columns.locate(available, wanted, where).items()}


def _json_names(path: str, lines: list[str], wanted: Wanted) -> dict[str, str]:
    sample = {row: _record(path, row, line) for row, line in enumerate(lines, 1) if line.strip()}
    keys = dict.fromkeys(key for record in sample.values() for key in record)
    names = _names_by_role(list(keys), wanted, f"{path}, row {min(sample)}")
    for row, record in sample.items():
        for name in names.values():
            if isinstance(record.get(name), list | dict):
                problem = f"{files.quoted(name)} holds several values; {columns.ONE_PER_ROW}"
                raise files.fault(path, row, problem)
    return names


def _json_batches(path: str, encoding: str, names: dict[str, str]) -> Iterator[pl.DataFrame]:
    schema = dict.fromkeys(names.values(), pl.String)
    first_row = 1
    with files.open_text(path, encoding) as file:
        for block in files.blocks(file):
            lines = delimited.numbered_lines(block, first_row)
            first_row += len(lines)
            lines = lines.filter(pl.col("line").str.contains(r"\S"))
            try:
                table = pl.read_ndjson(block.encode(), schema=schema)
                is_exact = len(table) == len(lines) and not lines["line"].str.contains(_LOSSY).any()
            except pl.exceptions.PolarsError:
                is_exact = False
            if not is_exact:  # Python's parser is slower, but reads NaN and names a bad row
                records = [_record(path, row, line) for row, line in lines.iter_rows()]
                values = {name: [record.get(name) for record in records] for name in schema}
                table = pl.DataFrame(values, schema, strict=False)
            yield pl.DataFrame({"row": lines["row"]} | {role: table[names[role]] for role in names})


def _float_text(text: str) -> str:
    return text if re.match(ROUNDED, text) else plain(text)  # Polars too reads 5.0 as "5"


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
