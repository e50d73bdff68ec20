"""Splits delimited text into fields, keeping each row's line number for messages."""

from collections.abc import Iterator
from typing import TextIO

import polars as pl

from tta4sr.ingest import files
from tta4sr.ingest.quoting import UNIT_SEPARATOR, QuotedBlock
from tta4sr.ingest.text_layout import SPACES, TextLayout

_FIELDS = pl.col("fields")


def numbered_lines(block: str, first_row: int) -> pl.DataFrame:
    lines = pl.DataFrame({"line": [block[:-1]]}).select(pl.col("line").str.split("\n"))
    return lines.explode("line").with_row_index("row", first_row)


def read_delimited(path: str, encoding: str, layout: TextLayout) -> Iterator[pl.DataFrame]:
    is_header = [pl.col(role) == layout.names[at] for role, at in layout.positions.items()]
    with files.open_text(path, encoding) as file:
        row = 1 + len([files.read_line(file) for _ in range(layout.skip)])
        for block in files.blocks(file):
            if (table := _parse_with_polars(block, layout)) is not None:
                table, used = table.with_row_index("row", row), len(table)
            else:
                rows, used = _split(block, file, layout, row, path)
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
    width, needed = len(layout.names), layout.needed
    surplus = _FIELDS.list.slice(width).list.join("").str.strip_chars() != ""
    uneven = rows.filter(_FIELDS.list.len() != width)
    for row, fields in uneven.filter((_FIELDS.list.len() < needed) | surplus).head(1).rows():
        raise files.fault(
            path,
            row,
            f"{files.quoted(layout.separator.join(fields))} has {len(fields)} fields where "
            f"{width} are expected; correct or remove the row, or quote its values",
        )
    values = {
        role: _FIELDS.list.get(at, null_on_oob=True).str.strip_chars()
        for role, at in layout.positions.items()
    }
    return rows.select("row", **values)


def _split(
    block: str, file: TextIO, layout: TextLayout, first_row: int, path: str
) -> tuple[pl.DataFrame, int]:
    """The (row, fields) of a block's non-empty rows, and the number of lines that were read."""
    if (separator := layout.separator) == SPACES:
        block = block.replace("\t", SPACES)
    if '"' in block and len(separator) == 1:
        records, used = QuotedBlock(block, file, layout, path, first_row).records()
        lines = pl.DataFrame(records, {"row": pl.UInt32, "line": pl.String}, orient="row")
        split_at = UNIT_SEPARATOR
    else:
        lines, split_at = numbered_lines(block, first_row), separator
        used = len(lines)
    fields = pl.col("line").str.split(split_at)
    if separator == SPACES:
        fields = fields.list.filter(pl.element() != "")
    filled = lines.filter(pl.col("line").str.contains(rf"[^\s{split_at[0]}]"))
    return filled.select("row", fields=fields), used
