"""Reads files of item ids, one a line. A line that would be misread is refused."""

import re
from collections.abc import Iterable

from tta4sr.core.ids import ROUNDED, plain
from tta4sr.ingest import columns, files

_CELL = r'"(?:[^"]|"")*"|[^,;|\t]+'
_MARKS = " :\"'“”‘’[]{}()=#"  # what may stand round an id  # noqa: RUF001


def read_rule_list(given: str, candidates: Iterable[str]) -> tuple[str, ...]:
    """An allow or deny list. An id may look like anything, so only unknown ones are suspect."""
    known = set(candidates)
    known |= {plain(item) for item in known if item.endswith("0")}
    in_no_id = "".join(set(_MARKS) - set("".join(known)))
    ids: list[str] = []
    for row, line in enumerate(files.read_lines(given), 1):
        item = line if plain(line) in known else _unquoted(line)
        if item and plain(item) not in known:
            if not ids and columns.named([item], "item"):
                continue  # a header
            if problem := _problem(item, known, in_no_id):
                raise files.fault(given, row, f"{files.quoted(line)} {problem}")
        ids += [item] if item else []
    return tuple(dict.fromkeys(ids))


def _problem(line: str, known: set[str], in_no_id: str) -> str | None:
    """Why a line that is no known id cannot pass for an unknown one."""
    if re.match(ROUNDED, line):
        return "was rounded by a spreadsheet; export the ids as text"
    pieces = [_unquoted(cell.strip()) for cell in re.findall(_CELL, line)]
    pieces += re.split(f"[{re.escape(in_no_id)},;|]", line)
    bare = {piece.removeprefix("- ").strip(marks) for piece in pieces for marks in (" ", _MARKS)}
    are_all_ids = known.issuperset(map(plain, line.split()))
    if are_all_ids or not known.isdisjoint(map(plain, bare)) or re.search("[\t\0]", line):
        return "is not one item id; give one a line, and nothing else"
    return None


def _unquoted(line: str) -> str:
    """As a spreadsheet or CSV writer saves one column: in quotes, or before empty cells."""
    line = line.rstrip(",;\t ").rstrip()
    if found := re.fullmatch(r'"((?:[^"]|"")*)"', line):
        return found[1].replace('""', '"').strip()
    return line
