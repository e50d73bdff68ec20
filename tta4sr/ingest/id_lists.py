"""Reads files of item ids, one a line. A line that would be misread is refused."""

import re
from collections.abc import Callable

from tta4sr import limits, storage
from tta4sr.errors import InputError
from tta4sr.ids import ROUNDED
from tta4sr.ingest import columns, files

_MARKS = r"""[\s,;|:"'“”‘’\[\]{}()=#]+"""  # what may stand round the ids of a line  # noqa: RUF001


def read_rule_list(given: str, are_known: Callable[[list[str]], list[bool]]) -> tuple[str, ...]:
    """An allow or deny list. An id may look like anything, so only unknown ones are suspect."""
    lines = {row: line for row, line in enumerate(_lines(given), 1) if line}
    known = dict(zip(lines, are_known(list(lines.values())), strict=True))
    suspects = {row: _unquoted(line) for row, line in lines.items() if not known[row]}
    if (first := min(lines, default=0)) in suspects and columns.named([suspects[first]], "item"):
        suspects[first] = ""  # a header
    whole = are_known(list(suspects.values()))
    unknown = {row: line for (row, line), ok in zip(suspects.items(), whole, strict=True) if not ok}
    pieces = [(row, piece) for row, line in unknown.items() for piece in re.split(_MARKS, line)]
    for (row, piece), is_id in zip(pieces, are_known([piece for _, piece in pieces]), strict=True):
        if is_id or "\t" in unknown[row] or "\0" in piece:
            problem = "is not one item id; give one a line, and nothing else"
            raise files.fault(given, row, f"{files.quoted(lines[row])} {problem}")
        if re.match(ROUNDED, unknown[row]):
            problem = "was rounded by a spreadsheet; export the ids as text"
            raise files.fault(given, row, f"{files.quoted(lines[row])} {problem}")
    return tuple(dict.fromkeys(filter(None, (lines | suspects).values())))


def read_table_ids(given: str) -> list[str]:
    """The ids of a model's rows. Their places count, so no line may be empty, except at the end."""
    lines = _lines(given)
    while lines and not lines[-1]:
        lines.pop()
    if "" in lines or not lines:
        number = [*lines, ""].index("") + 1
        raise InputError(f"{given}, line {number} is empty; give one item id a line")
    return lines


def _lines(given: str) -> list[str]:
    lines: list[str] = []
    with files.open_text(storage.resolve_input(given)) as file:
        for block in files.blocks(file):
            lines += map(str.strip, block[:-1].split("\n"))
            if len(lines) > limits.CATALOGUE_SIZE:
                raise InputError(
                    f"{given} has more than the limit of {limits.CATALOGUE_SIZE:,} ids"
                )
    return lines


def _unquoted(line: str) -> str:
    """As a spreadsheet or CSV writer saves one column: in quotes, or before empty cells."""
    line = line.rstrip(",;\t ").rstrip()
    if found := re.fullmatch(r'"((?:[^"]|"")*)"', line):
        return found[1].replace('""', '"').strip()
    return line
