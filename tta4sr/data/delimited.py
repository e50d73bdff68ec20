"""Splits delimited text into fields, keeping each row's line number for messages."""

import csv
from collections.abc import Iterator
from itertools import count, islice
from typing import TextIO

import polars as pl

from tta4sr.data import sources
from tta4sr.data.layout import SPACES, Layout

_JOINT = "\x1f"  # the ASCII unit separator
_FIELDS = pl.col("fields")


def numbered_lines(block: str, first_row: int) -> pl.DataFrame:
    lines = pl.DataFrame({"line": [block[:-1]]}).select(pl.col("line").str.split("\n"))
    return lines.explode("line").with_row_index("row", first_row)


def read_sequences(path: str, layout: Layout) -> Iterator[pl.DataFrame]:
    for rows in _rows(path, layout):
        events = rows.select("row", user=_FIELDS.list.first(), item=_FIELDS.list.slice(1))
        events = events.explode("item").with_columns(pl.col("user", "item").str.strip_chars())
        yield events.filter(pl.col("item") != "")


def read_table(path: str, layout: Layout) -> Iterator[pl.DataFrame]:
    width, needed = len(layout.names), max(layout.positions.values()) + 1
    values = {role: _FIELDS.list.get(at).str.strip_chars() for role, at in layout.positions.items()}
    is_header = [pl.col(role) == layout.names[at] for role, at in layout.positions.items()]
    for rows in _rows(path, layout):
        surplus = _FIELDS.list.slice(width).list.join("").str.strip_chars() != ""
        uneven = rows.filter(_FIELDS.list.len() != width)
        for row, fields in uneven.filter((_FIELDS.list.len() < needed) | surplus).head(1).rows():
            raise sources.fault(
                path,
                row,
                f"{sources.quoted(layout.separator.join(fields))} has {len(fields)} fields where "
                f"{width} are expected; correct or remove the row, or quote its values",
            )
        table = rows.select("row", **values)
        # Files that were joined end to end repeat their header.
        yield table if layout.names[0] == "1" else table.remove(*is_header)


def _rows(path: str, layout: Layout) -> Iterator[pl.DataFrame]:
    """Batches of (row, fields), without the empty rows."""
    with sources.open_text(path) as file:
        row = 1 + len(list(islice(file, layout.skip)))
        for block in sources.blocks(file):
            separator = layout.separator
            if separator == SPACES:
                block = block.replace("\t", SPACES)
            if '"' in block and len(separator) == 1:
                lines, used = _unquote(block, file, separator)
                lines, separator = lines.with_columns(pl.col("row") + row), _JOINT
            else:
                lines = numbered_lines(block, row)
                used = len(lines)
            row += used
            fields = pl.col("line").str.split(separator)
            if layout.separator == SPACES:
                fields = fields.list.filter(pl.element() != "")
            filled = lines.filter(pl.col("line").str.contains(rf"[^\s{separator[0]}]"))
            yield filled.select("row", fields=fields)


def _unquote(block: str, file: TextIO, separator: str) -> tuple[pl.DataFrame, int]:
    """A block's records, and the lines that they took: the last may run on into `file`."""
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
                records.append(_JOINT.join(next(reader)))
                rows.append(done)
                done = start + reader.line_num
        except csv.Error:  # a stray quote, as in `"Best" soap`, must not swallow the next rows
            alone = csv.reader(
                [lines[done].rstrip("\n")], delimiter=separator, skipinitialspace=True
            )
            records.append(_JOINT.join(next(alone)))
            rows.append(done)
            done += 1
    return pl.DataFrame({"row": pl.Series(rows, dtype=pl.UInt32), "line": records}), done
