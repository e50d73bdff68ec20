"""Detects a delimited text file's separator, header and columns from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import PurePath
from statistics import mode

from tta4sr.errors import InputError, warn
from tta4sr.ingest import columns
from tta4sr.ingest.columns import Wanted
from tta4sr.ingest.files import quoted
from tta4sr.ingest.options import LogFormat

SPACES = " "  # as a separator: any run of spaces and tabs
_SEPARATORS = (",", "\t", ";", "|", "::", SPACES)
_HEADER_WITHIN = 50  # non-empty lines
_RATING_COLUMNS = ("user", "item", "rating", "time")
_HEADERLESS_COLUMNS = {
    "amazon2014": _RATING_COLUMNS,
    "amazon2018": ("item", "user", "rating", "time"),
    "amazon2023": _RATING_COLUMNS,
    "movielens": _RATING_COLUMNS,
    "pairs": ("user", "item"),
}
_TIME_LIKE = re.compile(r"\d{8,}(\.\d+)?$|\d+[-/.]\d+[-/.]\d+|\d+:\d\d")
_RATING_LIKE = re.compile(r"(\d|10)(\.\d+)?$")


@dataclass(frozen=True)
class TextLayout:
    format: LogFormat
    separator: str
    skip: int  # the lines above the first row of data
    names: list[str]
    positions: dict[str, int]  # role -> column; empty if each line is a user and their items
    has_header: bool = False

    @property
    def needed(self) -> int:
        """The fewest fields that a row may have."""
        places = (at for role, at in self.positions.items() if role not in columns.PARTNERS)
        return max(places, default=0) + 1


def detect(path: str, lines: list[str], format: LogFormat, wanted: Wanted) -> TextLayout:
    if format != "sequences" and (layout := _with_header(path, lines, format, wanted)):
        return layout
    filled = [line for line in lines if line.strip()]
    first_separators = (re.search(r"::|[,;|\t]", line) for line in filled)
    separator = mode(found[0] if found else SPACES for found in first_separators)
    between_items = SPACES if separator == "\t" else separator
    may_guess = format == "auto" and not any(wanted.values()) and "title" not in wanted
    if format == "sequences" or (may_guess and _are_sequences(filled, between_items)):
        first = [*_split(filled[0], between_items), "", ""]
        has_header = columns.named(first[:1], "user") and re.match("(?i)item|seq|hist", first[1])
        skip = lines.index(filled[0]) + 1 if has_header else 0
        if format == "auto" and len({len(_split(line, between_items)) for line in filled}) == 1:
            warn(
                f"{path}: each line was read as a user and their items, though all are as long; if "
                "it is a table, give its column numbers with --user, --item and --time"
            )
        return TextLayout("sequences", between_items, skip, [], {})
    return _without_header(path, lines, separator, format, wanted)


def _split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        return line.split()
    if separator == "::":
        return line.strip().split(separator)
    fields = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return [field.strip() for field in fields]


def _with_header(
    path: str, lines: list[str], format: LogFormat, wanted: Wanted
) -> TextLayout | None:
    """The header is the line that names the most roles; titles and notes may stand above it."""
    candidates = []
    filled = [(index, line[:100_000]) for index, line in enumerate(lines) if line.strip()]
    for separator in _SEPARATORS:
        rows = [_split(line, separator) for _, line in filled[: _HEADER_WITHIN + 1]]
        widths = [0, *map(len, rows), len(rows[-1])]
        for at, ((index, line), names) in enumerate(zip(filled, rows, strict=False)):
            if separator == SPACES and re.search(r"::|[,;|]|\t.* \S|\S .*\t", line.strip()):
                continue  # these spaces are inside values
            roles = _roles_named(names, wanted, is_first=widths[at] <= 1)
            starts_table = widths[at] != len(names) == widths[at + 2] > 1
            if roles > 1 or (roles and starts_table):
                merit = (roles, separator != SPACES, starts_table, -index)
                candidates.append((merit, index, separator, names, rows[:at]))
    if not candidates:
        return None
    _, index, separator, names, above = max(candidates, key=lambda candidate: candidate[0])
    positions = columns.locate(names, wanted, f"{path}, row {index + 1}")
    for row in above:
        is_whole = len(row) == len(names) and all(row[at] for at in positions.values())
        if is_whole and ("time" not in positions or re.search(r"\d", row[positions["time"]])):
            raise InputError(
                f"{path}, row {index + 1}: this header has rows of data above it, such as "
                f"{quoted(separator.join(row))}; put it on top, or remove them if they are notes"
            )
    format = "csv" if format == "auto" else format
    return TextLayout(format, separator, index + 1, names, positions, has_header=True)


def _roles_named(names: list[str], wanted: Wanted, is_first: bool) -> int:
    """A number is a position and names nothing, except in the header 0, 1, 2 that pandas writes."""
    numbers = [name for name in names if name]
    if is_first and numbers == list(map(str, range(len(numbers)))):
        return len(wanted) * all(choice in numbers for choice in wanted.values())
    by_name = {role: choice for role, choice in wanted.items() if not str(choice).isdecimal()}
    return sum(bool(columns.named(names, role, choice)) for role, choice in by_name.items())


def _are_sequences(lines: list[str], separator: str) -> bool:
    """One line per user, and not a table. In sequences all places hold like values."""
    rows = [[field for field in _split(line, separator) if field] or [""] for line in lines]
    if len({row[0] for row in rows}) < len(rows):
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    is_narrow = width <= len(_RATING_COLUMNS) and count > 0.9 * len(rows)
    if count > len(rows) / 2 and (separator != SPACES or is_narrow):
        return False
    usual = sorted(map(len, rows))[len(rows) // 10]  # nine rows in ten have this many fields
    places = list(zip(*(row[1:usual] for row in rows if len(row) >= usual), strict=True))
    kinds = {(all(map(_TIME_LIKE.match, place)), all("." in x for x in place)) for place in places}
    variety = [len(set(place)) for place in places[1:]] or [0]  # many may start at one item
    return len(kinds) < 2 and max(variety) <= 4 * min(variety)


def _without_header(
    path: str, lines: list[str], separator: str, format: LogFormat, wanted: Wanted
) -> TextLayout:
    rows = [_split(line, separator) for line in lines]

    filled = [max(n for n, field in enumerate(row, 1) if field) for row in rows if any(row)] or [0]
    width = max(mode(filled), mode(len(row) for row in rows if row))
    if format == "auto" and "title" not in wanted:
        is_movielens = separator == "::" or PurePath(path).name == "u.data"
        if is_movielens and mode(filled) == len(_RATING_COLUMNS) and _are_ratings(rows):
            format = "movielens"
        elif mode(filled) == 2 and (width == 2 or max(filled) == 2) and not wanted.get("time"):
            format = "pairs"
    if format == "pairs":
        wanted = {role: choice for role, choice in wanted.items() if role != "time"}
    order = ("item", "title") if "title" in wanted else _HEADERLESS_COLUMNS.get(format, ())
    numbers = {role: str(number) for number, role in enumerate(order, 1)}
    choices: Wanted = {role: choice or numbers.get(role) for role, choice in wanted.items()}

    def is_data(row: list[str]) -> bool:  # a time has a digit, and a title or header seldom does
        needs_digit = "time" in wanted or all(columns.named(row, role) for role in wanted)
        return sum(map(bool, row)) > 1 and bool(re.search(r"\d", "".join(row)) or not needs_digit)

    skip = next((index for index, row in enumerate(rows) if is_data(row)), 0)
    if not all(columns.numbered(choice, width) for choice in choices.values()):
        first = next((index for index, row in enumerate(rows) if len(row) >= width), skip)
        raise InputError(
            f"{path}, row {first + 1}: cannot tell the {', '.join(wanted)} columns among "
            f"{columns.listing(rows[first])}; {_remedy(wanted, mode(filled))}"
        )
    names = [str(number + 1) for number in range(width)]
    positions = columns.locate(names, choices, path)
    return TextLayout("csv" if format == "auto" else format, separator, skip, names, positions)


def _are_ratings(rows: list[list[str]]) -> bool:
    """Whether the last two of four columns are a rating and then a time, as in MovieLens."""
    ends = [row[2:4] for row in rows if len(row) >= len(_RATING_COLUMNS)]
    return mode(bool(_RATING_LIKE.match(stars) and _TIME_LIKE.match(time)) for stars, time in ends)


def _remedy(wanted: Wanted, width: int) -> str:
    if "title" in wanted:
        return "give two columns, item_id and title"
    formats = "pairs (user, item, in time order) or sequences (a user, then items)"
    if width == len(_RATING_COLUMNS):
        formats = (
            "amazon2014 or movielens (user, item, rating, time), "
            "amazon2018 (item, user, rating, time) or sequences (a user, then items)"
        )
    flags = ", ".join(f"--{role}" for role in wanted)
    return f"choose --format {formats}, or give column names or numbers with {flags}"
