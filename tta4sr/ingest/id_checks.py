"""Finds ids that an export has damaged, in a log or in an allow or deny list."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tta4sr.core.ids import ROUNDED, WHOLE_FLOAT, plain
from tta4sr.errors import InputError, warn
from tta4sr.ingest.columns import ONE_PER_ROW, named
from tta4sr.ingest.files import fault, quoted, read_lines

if TYPE_CHECKING:  # the command line reads lists before it needs Polars
    import polars as pl

# What an export writes where it has no user.
PLACEHOLDERS = "null", "none", "nan", "\\n", "-1", "n/a", "<na>", "undefined"
_LARGE_SHARE, _TIMES_THE_MEDIAN = 0.05, 5  # both, for a user's rows to stand out
_FRACTION = r"^-?\d+\.\d*[1-9]\d*$"
_LIST = r"^\[[^\]]*\]$|^[{(][^)]*,.*[})]$"
_SEVERAL_IDS = r"^([^\s,;|]*\d[^\s,;|]*[\s,;|]+)+[^\s,;|]*\d[^\s,;|]*$|^[^\s,]+(,[^\s,]+){2,}$"
_CELL = r'"(?:[^"]|"")*"|[^,;|\t]+'
_MARKS = " :\"'“”‘’[]{}()=#"  # what may stand round an id  # noqa: RUF001


def plainly_spelled(ids: "pl.Series") -> "pl.Series":
    """`7.0` as `7`, unless an id such as `7.5` shows that the point belongs to the ids."""
    if ids.str.contains(f"{_FRACTION}|{ROUNDED}").any():  # `check_ids` refuses the rounded
        return ids
    return without_points(ids)


def without_points(ids: "pl.Series") -> "pl.Series":
    """`7.0` as `7`. Most logs have no such id, and looking for one is quicker than replacing."""
    has_any = ids.filter(ids.str.ends_with("0")).str.contains(".", literal=True)
    return ids.str.replace(WHOLE_FLOAT, "${1}") if has_any.any() else ids


def check_ids(ids: "pl.Series", role: str, location: str) -> None:
    """`ids` are distinct."""
    for rounded in ids.filter(ids.str.contains(ROUNDED)).head(1):
        raise InputError(
            f"{location}: a spreadsheet or a float has rounded {role} ids such as "
            f"{quoted(rounded)}; export the ids as text"
        )
    whole = without_points(ids)
    if not whole.equals(ids) and len(doubled := whole.filter(whole.is_duplicated())):
        twice = doubled[0]
        warn(f"{location}: {twice} and {twice}.0 were read as two {role}s; export the ids as text")
    if role != "item":
        return
    lists, several = (ids.filter(ids.str.contains(pattern)) for pattern in (_LIST, _SEVERAL_IDS))
    pieces = several.str.extract_all(r"[^\s,;|]+").explode()
    are_mostly_several = len(several) > len(ids) / 2
    if are_mostly_several and pieces.is_in(ids.implode()).sum() > len(pieces) / 2:
        lists = several  # their pieces are items of the log too, so these are baskets
    if len(lists) > len(ids) / 2:
        example = quoted(lists[0])
        raise InputError(f"{location}: the item cells hold lists, such as {example}; {ONE_PER_ROW}")
    for item in (several if are_mostly_several else lists).head(1):
        warn(f"{location}: {quoted(item)} was read as one item id; if it is a list, {ONE_PER_ROW}")


def warn_of_heavy_users(users: np.ndarray, ids: "pl.Series", location: str) -> None:
    """`users` has each row's position in `ids`."""
    rows = np.bincount(users, minlength=len(ids))
    typical = np.quantile(rows[rows > 0], 0.5, method="lower")
    least = max(_LARGE_SHARE * len(users), _TIMES_THE_MEDIAN * typical)
    for user in np.flatnonzero(rows >= least).tolist():
        warn(
            f"{location}: the user {quoted(ids[user])} has {rows[user] / len(users):.0%} of the "
            "rows; if that is no single person, leave the rows out with --drop-user"
        )


def read_rule_list(given: str, candidates: Iterable[str]) -> tuple[str, ...]:
    """An allow or deny list. An id may look like anything, so only unknown ones are suspect."""
    known = set(candidates)
    known |= {plain(item) for item in known if item.endswith("0")}
    in_no_id = "".join(set(_MARKS) - set("".join(known)))
    ids: list[str] = []
    for row, line in enumerate(read_lines(given), 1):
        item = line if plain(line) in known else _unquoted(line)
        if item and plain(item) not in known:
            if not ids and named([item], "item"):
                continue  # a header
            if problem := _problem(item, known, in_no_id):
                raise fault(given, row, f"{quoted(line)} {problem}")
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
