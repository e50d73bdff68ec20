"""Splits delimited text into fields, keeping each row's line number for messages."""

import csv
from collections.abc import Iterator
from itertools import count, islice
from typing import TextIO

import polars as pl

from tta4sr.ingest import files
from tta4sr.ingest.text_layout import SPACES, TextLayout

_UNIT_SEPARATOR = "\x1f"  # joins fields that may hold the file's own separator
_FIELDS = pl.col("fields")


def numbered_lines(block: str, first_row: int) -> pl.DataFrame:
    lines = pl.DataFrame({"line": [block[:-1]]}).select(pl.col("line").str.split("\n"))
    return lines.explode("line").with_row_index("row", first_row)


def read_delimited(path: str, layout: TextLayout) -> Iterator[pl.DataFrame]:
    is_header = [pl.col(role) == layout.names[at] for role, at in layout.positions.items()]
    with files.open_text(path) as file:
        row = 1 + len(list(islice(file, layout.skip)))
        for block in files.blocks(file):
            if (table := _parse_with_polars(block, layout)) is not None:
                table, used = table.with_row_index("row", row), len(table)
            else:
                rows, used = _split(block, file, layout.separator, row)
                table = _select_roles(rows, path, layout) if layout.positions else _flatten(rows)
            row += used
            # Files that were joined end to end repeat their header.
            yield table.remove(*is_header) if layout.has_header else table


def _parse_with_polars(block: str, layout: TextLayout) -> pl.DataFrame | None:
    """Several times faster than splitting lines. None if a row is quoted, uneven or incomplete."""
    separator, width, lines = layout.separator, len(layout.names), block.count("\n")
    if not width or separator in (SPACES, "::") or '"' in block:
        return None
    if block.count(separator) != lines * (width - 1):
        return None
    schema = dict.fromkeys(map(str, range(width)), pl.String)
    try:
        table = pl.read_csv(block.encode(), has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    table = table.select(
        pl.col(str(at)).str.strip_chars().alias(role) for role, at in layout.positions.items()
    )
    is_complete = all(not column.has_nulls() and (column != "").all() for column in table)
    return table if is_complete and len(table) == lines else None


def _flatten(rows: pl.DataFrame) -> pl.DataFrame:
    """One event per item, from rows that hold a user and then their items."""
    events = rows.select("row", user=_FIELDS.list.first(), item=_FIELDS.list.slice(1))
    events = events.explode("item").with_columns(pl.col("user", "item").str.strip_chars())
    return events.filter(pl.col("item") != "")


def _select_roles(rows: pl.DataFrame, path: str, layout: TextLayout) -> pl.DataFrame:
    width, needed = len(layout.names), max(layout.positions.values()) + 1
    surplus = _FIELDS.list.slice(width).list.join("").str.strip_chars() != ""
    uneven = rows.filter(_FIELDS.list.len() != width)
    for row, fields in uneven.filter((_FIELDS.list.len() < needed) | surplus).head(1).rows():
        raise files.fault(
            path,
            row,
            f"{files.quoted(layout.separator.join(fields))} has {len(fields)} fields where "
            f"{width} are expected; correct or remove the row, or quote its values",
        )
    values = {role: _FIELDS.list.get(at).str.strip_chars() for role, at in layout.positions.items()}
    return rows.select("row", **values)


def _split(block: str, file: TextIO, separator: str, first_row: int) -> tuple[pl.DataFrame, int]:
    """The (row, fields) of a block's non-empty rows, and the number of lines that were read."""
    if separator == SPACES:
        block = block.replace("\t", SPACES)
    if '"' in block and len(separator) == 1:
        lines, used = _unquote(block, file, separator)
        lines, split_at = lines.with_columns(pl.col("row") + first_row), _UNIT_SEPARATOR
    else:
        lines, split_at = numbered_lines(block, first_row), separator
        used = len(lines)
    fields = pl.col("line").str.split(split_at)
    if separator == SPACES:
        fields = fields.list.filter(pl.element() != "")
    filled = lines.filter(pl.col("line").str.contains(rf"[^\s{split_at[0]}]"))
    return filled.select("row", fields=fields), used


def _unquote(block: str, file: TextIO, separator: str) -> tuple[pl.DataFrame, int]:
    """Parse quoted CSV, and count the lines read. The last record may continue in `file`."""
    lines = [line + "\n" for line in block[:-1].split("\n")]

    def lines_from(start: int) -> Iterator[str]:
        for index in count(start):
            if index == len(lines):
                if not (line := file.readline()):
                    return
                lines.append(line)
            yield lines[index]

    csv.field_size_limit(2**31 - 1)
    rows, records, done = [], [], 0
    while done < len(lines):
        start = done
        reader = csv.reader(
            lines_from(start), delimiter=separator, skipinitialspace=True, strict=True
        )
        try:
            while done < len(lines):
                records.append(_UNIT_SEPARATOR.join(next(reader)))
                rows.append(done)
                done = start + reader.line_num
        except csv.Error:  # a stray quote, as in `"Best" soap`, must not swallow the next rows
            alone = csv.reader(
                [lines[done].rstrip("\n")], delimiter=separator, skipinitialspace=True
            )
            records.append(_UNIT_SEPARATOR.join(next(alone)))
            rows.append(done)
            done += 1
    return pl.DataFrame({"row": pl.Series(rows, dtype=pl.UInt32), "line": records}), done
