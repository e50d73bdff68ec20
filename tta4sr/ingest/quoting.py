"""Splits delimited text that has quotes: proper ones, Spark's escaped ones, and stray ones."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import TextIO

from tta4sr import limits
from tta4sr.ingest import files
from tta4sr.ingest.text_layout import TextLayout

UNIT_SEPARATOR = "\x1f"  # joins fields that may hold the file's own separator
_DATE = re.compile(r"\d{8}|\d([-/. ])\w+\1\d|\d:\d\d")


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
            if (parsed := self._parse(start, dialect)) and not self._swallows_rows(start, *parsed):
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

    def _swallows_rows(self, start: int, fields: list[str], lines: int) -> bool:
        """Whether two stray quotes have made one value of lines that are rows of their own."""
        if lines == 1:
            return False
        rows = [line.split(self.separator) for line in self.lines[start : start + lines]]
        rows = [row for row in rows if "".join(row).strip()]
        is_row = self._has_date if any(map(self._has_date, (fields, rows[0]))) else self._is_whole
        are_rows = list(map(is_row, rows))
        # The line that holds the record's other fields looks like a row in any case.
        if min(sum(are_rows[1:]), sum(are_rows[:-1])) <= (len(rows) - 1) / 2:
            return False
        if self.separator == ",":  # here quoting is the standard, so the quotes may be meant
            raise files.fault(
                self.path,
                self.first_row + start,
                f"a quoted value holds the next {lines - 1:,} lines, which look like rows; remove "
                "the stray quote, or the value's line breaks if it is meant",
            )
        return True

    def _has_date(self, fields: list[str]) -> bool:
        at = self.layout.positions.get("time", len(fields))
        return len(fields) >= max(self.layout.needed, at + 1) and bool(_DATE.search(fields[at]))

    def _is_whole(self, fields: list[str]) -> bool:
        """The weaker sign of a row, for a file without dates. Prose has spaces, and ids seldom."""
        if len(fields) != self.width:
            return not self.width  # a line of a user and their items has any length
        at = self.layout.positions
        has_time = "time" not in at or bool(re.search(r"\d", fields[at["time"]]))
        return has_time and " " not in fields[at.get("user", at["item"])].strip()

    def _lines_from(self, start: int) -> Iterator[str]:
        for index in count(start):
            if index == len(self.lines):
                if not (line := files.read_line(self.file)):
                    return
                self.lines.append(line)
            yield self.lines[index]
