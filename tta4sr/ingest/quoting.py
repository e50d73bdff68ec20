"""Splits delimited text that has quotes: proper ones, Spark's escaped ones, and stray ones."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import TextIO

from tta4sr import limits
from tta4sr.errors import warn
from tta4sr.ingest import files
from tta4sr.ingest.text_layout import TextLayout

UNIT_SEPARATOR = "\x1f"  # joins fields that may hold the file's own separator


def _from_spark(line: str) -> str:
    """Spark escapes a quote with a backslash, where CSV doubles it."""
    return re.sub(r'\\[\\"]', lambda found: '""' if found[0] == '\\"' else found[0], line)


class QuotedBlock:
    """A block of lines, whose last record may continue in `file`."""

    def __init__(
        self, block: str, file: TextIO, layout: TextLayout, path: str, first_row: int
    ) -> None:
        self.lines = [line + "\n" for line in block[:-1].split("\n")]
        self.file, self.layout, self.path, self.first_row = file, layout, path, first_row
        self.separator, self.width = layout.separator, len(layout.names)

    def records(self) -> tuple[list[tuple[int, str]], int]:
        """Each record's row and joined fields, and the number of lines that were read."""
        records, done = [], 0
        callers_limit = csv.field_size_limit(limits.LINE_LENGTH)
        try:
            while done < len(self.lines):
                fields, lines = self._record_at(done)
                records.append((self.first_row + done, UNIT_SEPARATOR.join(fields)))
                done += lines
        finally:
            csv.field_size_limit(callers_limit)
        return records, done

    def _record_at(self, start: int) -> tuple[list[str], int]:
        line = self.lines[start].removesuffix("\n")
        bare = line.split(self.separator)
        if '"' not in line:
            return bare, 1
        readings = []
        for dialect in str, _from_spark:
            if (parsed := self._parse(start, dialect)) and not self._swallows_rows(
                start, parsed[1]
            ):
                if len(parsed[0]) == self.width or not self.width:
                    return parsed
                readings.append(parsed)
        # What is left has a stray quote, as in `"Best" soap`, or the wrong number of fields.
        if len(bare) == self.width and (self.separator != "," or not readings):
            return [re.sub(r'^\s*"(.*)"\s*$', r"\1", field) for field in bare], 1
        lenient = csv.reader([line], delimiter=self.separator, skipinitialspace=True)
        return readings[0] if readings else (next(lenient), 1)

    def _parse(self, start: int, dialect: Callable[[str], str]) -> tuple[list[str], int] | None:
        lines = map(dialect, self._lines_from(start))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        try:
            return next(reader), reader.line_num
        except csv.Error:
            return None

    def _swallows_rows(self, start: int, lines: int) -> bool:
        """Whether two stray quotes have made one value of lines that are rows of their own."""
        first, *later = self.lines[start : start + lines]
        if not (later and (shape := self._shape(first)) and shape in map(self._shape, later)):
            return False
        if self.separator == ",":  # here quoting is the standard, so it stands
            warn(
                f"{self.path}, row {self.first_row + start}: a quoted value holds the "
                f"next {lines - 1:,} lines; if they are events, remove the stray quote"
            )
        return self.separator != ","

    def _shape(self, line: str) -> str | None:
        """What all rows share, such as `0-a-0` for the spelling of the time. None for no row."""
        fields, at = line.split(self.separator), self.layout.positions.get("time")
        if at is None:
            return "row" if len(fields) == self.width else None
        if len(fields) < self.layout.needed or not re.search(r"\d", fields[at]):
            return None
        return re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", fields[at].strip()))

    def _lines_from(self, start: int) -> Iterator[str]:
        for index in count(start):
            if index == len(self.lines):
                if not (line := files.read_line(self.file)):
                    return
                self.lines.append(line)
            yield self.lines[index]
