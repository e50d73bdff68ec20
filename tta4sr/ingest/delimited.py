"""Reads delimited text: finds its separator and header, and splits its rows into fields.

PyArrow parses each block of standard rows. Any other block is split at its separators, once the
quoted values are masked: that also reads uneven rows, Spark's escapes and stray quotes.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from statistics import mode

import polars as pl
import pyarrow as pa
import pyarrow.csv

from tta4sr import limits
from tta4sr.errors import InputError, warn
from tta4sr.ingest import files
from tta4sr.ingest.columns import Columns, Wanted, listing, locate, named
from tta4sr.ingest.options import LogFormat

_SPACES = " "  # as a separator: any run of spaces and tabs
_HEADER_WITHIN = 50  # non-empty lines
_RATINGS = ("user", "item", "rating", "time")
_HEADERLESS_COLUMNS = dict.fromkeys(("amazon2014", "amazon2023", "movielens"), _RATINGS) | {
    "amazon2018": ("item", "user", "rating", "time"),
    "pairs": ("user", "item"),
}
_TIME_LIKE = r"\d{8}|\d([-/. ])\w+\1\d|\d:\d\d"
_MASKS = "\x1c\x1d\x1e"  # stand for a separator, a quote and a line end inside quotes
_FIELDS, _TEXTS = pl.col("fields"), pl.col(pl.String)


@dataclass(frozen=True)
class Layout:
    format: LogFormat
    separator: str
    skip: int  # the lines above the first row of data
    width: int  # 0 if each line is a user and their items
    columns: Columns
    has_header: bool = False

    @property
    def needed(self) -> int:
        """The fewest fields that a row may have."""
        at = self.columns.positions
        return 1 + max([0, *(at[role] for role in at.keys() & {*_RATINGS, "title"})])


def find_layout(path: str, lines: dict[int, str], format: LogFormat, wanted: Wanted) -> Layout:
    """`lines` are the file's first non-empty ones, by row."""
    if format != "sequences" and (layout := _with_header(path, lines, format, wanted)):
        return layout
    firsts = (re.search(r"::|[,;|\t]", line) for line in lines.values())
    separator = mode(found[0] if found else _SPACES for found in firsts)
    between_items = _SPACES if separator == "\t" else separator
    rows = [[*filter(None, _split(line, between_items))] or [""] for line in lines.values()]
    may_guess = format == "auto" and not any(wanted.values()) and "user" in wanted
    if format != "sequences" and not (may_guess and _are_sequences(rows, between_items)):
        return _without_header(path, lines, separator, format, wanted)
    if format == "auto" and len(set(map(len, rows))) == 1:
        warn(
            f"{path}: each line was read as a user and their items, though all are as long; if "
            "it is a table, give its column numbers with --user, --item and --time"
        )
    has_header = named(rows[0][:1], "user") and re.match("(?i)item|seq|hist", "".join(rows[0][1:]))
    skip = min(lines) if has_header else 0
    return Layout("sequences", between_items, skip, 0, Columns({}, {}, {}))


def _split(line: str, separator: str) -> list[str]:
    if separator in (_SPACES, "::"):
        return line.strip().split(separator.strip() or None)
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [field.strip() for field in fields]


def _with_header(
    path: str, lines: dict[int, str], format: LogFormat, wanted: Wanted
) -> Layout | None:
    """The header is the line that names the most roles; titles and notes may stand above it."""
    by_name = {role: name for role, name in wanted.items() if not str(name).isdecimal()}
    by_name.pop("kind", None)  # rows of data may hold such words as `action`
    candidates = []
    for separator in ",", "\t", ";", "|", "::", _SPACES:
        rows = [_split(line, separator) for line in list(lines.values())[:_HEADER_WITHIN]]
        widths = [0, *map(len, rows), len(rows[-1])]
        for at, ((row, line), names) in enumerate(zip(lines.items(), rows, strict=False)):
            if separator == _SPACES and re.search(r"::|[,;|]|\t.* \S|\S .*\t", line.strip()):
                continue  # these spaces are inside values
            roles = sum(bool(named(names, role, name)) for role, name in by_name.items())
            numbers = list(filter(None, names))  # pandas writes the header 0, 1, 2
            if widths[at] <= 1 and numbers == list(map(str, range(len(numbers)))):
                roles = len(wanted) * all(wanted.get(role) in numbers for role in ("user", "item"))
            starts_table = widths[at] != len(names) == widths[at + 2] > 1
            if roles > 1 or (roles and starts_table):
                merit = (roles, separator != _SPACES, starts_table, -row)
                candidates.append((merit, row, separator, names, rows[:at]))
    if not candidates:
        return None
    _, row, separator, names, above = max(candidates, key=lambda candidate: candidate[0])
    columns = locate(names, wanted, path, f"{path}, row {row}")
    for fields in above:
        if _is_event(fields, len(names), columns):
            raise files.fault(
                path,
                row,
                "this header has rows of data above it, such as "
                f"{files.quoted(separator.join(fields))}; put it on top, or remove any notes",
            )
    return Layout("csv" if format == "auto" else format, separator, row, len(names), columns, True)


def _is_event(fields: list[str], width: int, columns: Columns) -> bool:
    if len(fields) != width:
        return False
    values = {role: fields[at] for role, at in columns.positions.items() if role != "kind"}
    return all(values.values()) and bool(re.search(r"\d", values.get("time", "0")))


def _are_sequences(rows: list[list[str]], separator: str) -> bool:
    """One line per user, and not a table. In sequences all places hold like values."""
    width, count = Counter(map(len, rows)).most_common(1)[0]
    is_narrow = width <= len(_RATINGS) and count > 0.9 * len(rows)
    is_table = count > len(rows) / 2 and (separator != _SPACES or is_narrow)
    if is_table or len({row[0] for row in rows}) < len(rows):
        return False
    usual = sorted(map(len, rows))[len(rows) // 10]  # nine rows in ten have this many fields
    places = list(zip(*(row[1:usual] for row in rows if len(row) >= usual), strict=True))
    are_times = re.compile(r"\d{8,}(\.\d+)?$|\d+[-/.]\d+[-/.]\d+|\d+:\d\d").match
    kinds = {(all(map(are_times, place)), all("." in x for x in place)) for place in places}
    variety = [len(set(place)) for place in places[1:]] or [0]  # many may start at one item
    return len(kinds) < 2 and max(variety) <= 4 * min(variety)


def _without_header(
    path: str, lines: dict[int, str], separator: str, format: LogFormat, wanted: Wanted
) -> Layout:
    rows = {row: _split(line, separator) for row, line in lines.items()}
    filled = [max([0, *(n for n, x in enumerate(fields, 1) if x)]) for fields in rows.values()]
    width = max(mode(filled), mode(map(len, rows.values())))
    if format == "auto" and "user" in wanted:
        ends = (" ".join(fields[2:]).strip() for fields in rows.values())  # stars, then a time
        are_ratings = mode(bool(re.fullmatch(r"(\d|10)(\.\d+)? .{8,}", end)) for end in ends)
        if (separator == "::" or path.endswith("/u.data")) and mode(filled) == 4 and are_ratings:
            format = "movielens"
        elif mode(filled) == 2 and (width == 2 or max(filled) == 2) and not wanted.get("time"):
            format, wanted = "pairs", {role: wanted[role] for role in wanted if role != "time"}
    order = _HEADERLESS_COLUMNS.get(format, ())
    if "title" in wanted:  # MovieLens' movies.dat has the genres third
        order = ("item", "title", "categories")[: 3 if separator == "::" and width > 2 else 2]
    numbers = {role: str(number) for number, role in enumerate(order, 1)}
    choices: Wanted = {role: choice or numbers.get(role) for role, choice in wanted.items()}

    def is_data(fields: list[str]) -> bool:  # a time has a digit, and a title or header seldom does
        needs_digit = "time" in wanted or all(named(fields, role) for role in ("user", "item"))
        has_digit = any(map(str.isdigit, "".join(fields)))
        return sum(map(bool, fields)) > 1 and (has_digit or not needs_digit)

    start = next((row for row in rows if is_data(rows[row])), min(rows))
    with suppress(InputError):
        columns = locate([str(at + 1) for at in range(width)], choices, path, path)
        return Layout("csv" if format == "auto" else format, separator, start - 1, width, columns)
    remedy = (
        "choose --format amazon2014 or movielens (user, item, rating, time), amazon2018 (item, "
        "user, rating, time), pairs (user, item, in time order) or sequences (a user, then items), "
        "or give column names or numbers with --user, --item and --time"
    )
    remedy = "give two columns, item_id and title" if "title" in wanted else remedy
    row = next((row for row in rows if len(rows[row]) >= width), start)
    raise files.fault(path, row, f"cannot tell the columns among {listing(rows[row])}; {remedy}")


def read_batches(path: str, encoding: str, layout: Layout) -> Iterator[pl.DataFrame]:
    """Batches with `row`, the line's number, and a column of text for each role in the file."""
    separator, names = layout.separator.replace("::", "\x1f"), layout.columns.names
    is_header = [pl.col(role) == names[role] for role in layout.columns.positions]
    next_row, held, users = layout.skip + 1, "", set[str]()
    for row, block in chain(files.blocks(path, encoding), [(0, "")]):
        text = block.split("\n", max(layout.skip + 1 - row, 0))[-1]  # below the header
        text = held + text.replace("\t" if separator == _SPACES else layout.separator, separator)
        if not text:
            continue
        if not held and (table := _parse_standard(text, separator, layout)) is not None:
            table = table.with_row_index("row", next_row)
            next_row += len(table)
        else:
            if '"' in text:
                text = _mask_quoted(text, separator, layout, path, next_row)
                may_go_on = block and len(held) < limits.LINE_LENGTH
                end = _end_of_whole_rows(text, separator) if may_go_on else len(text)
                text, held = text[:end], text[end:]
            rows = _split_rows(text, separator, next_row)
            table = _select(rows, layout, path) if layout.width else _flatten(rows, users, path)
            table = table.with_columns(_TEXTS.str.replace_many([*_MASKS], [separator, '"', "\n"]))
            next_row += text.count("\n") + text.count(_MASKS[2])
        table = table.with_columns(_TEXTS.str.strip_chars())
        # Files that were joined end to end repeat their header.
        yield table.remove(*is_header) if layout.has_header else table


def _parse_standard(text: str, separator: str, layout: Layout) -> pl.DataFrame | None:
    """None unless each line is one whole row with standard quotes. PyArrow would take a stray
    quote for the start of a value, and lose rows without an error."""
    fields = f'^(?:(?:"(?:[^"\n]|"")*"|[^"{separator}\n]*)[{separator}\n])*$'
    if not layout.width or ('"' in text and not pl.Series([text]).str.contains(fields).item()):
        return None
    used = {role: str(at) for role, at in layout.columns.positions.items()}
    names = list(map(str, range(layout.width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), include_columns=[*used.values()]
            ),
        )
    except pa.ArrowInvalid:
        return None
    frame = pl.DataFrame(table).select(**used)
    return None if frame.select(pl.all_horizontal(pl.all() == "").any()).item() else frame


def _mask_quoted(text: str, separator: str, layout: Layout, path: str, first_row: int) -> str:
    """Takes the quotes off quoted values, and hides what would split them. Stray quotes stay."""
    masks = str.maketrans(f'{separator}"\n', _MASKS)

    def masked(found: re.Match[str]) -> str:
        value = found[2].replace('""', '"') if found[1] is None else found[1].replace('\\"', '"')
        if "\n" in value or (separator != "," and separator in value and layout.width):
            start, end = text.rfind("\n", 0, found.start()) + 1, text.find("\n", found.end())
            lines = [line.split(separator) for line in text[start:end].split("\n") if line.strip()]
            if _are_rows(lines, layout):
                if separator != ",":
                    return found[0]
                raise files.fault(  # here quoting is the standard, so the quotes may be meant
                    path,
                    first_row + text.count("\n", 0, start) + text.count(_MASKS[2], 0, start),
                    f"a quoted value holds the next {len(lines) - 1:,} lines, which look like "
                    "rows; remove the stray quote, or the value's line breaks if it is meant",
                )
        return value.translate(masks)

    # Spark escapes a quote with a backslash, where CSV doubles it.
    value = r'"(?:((?:[^"\\]++|\\.)*+)|((?:[^"]++|"")*+))"'
    spaces = "" if separator == _SPACES else " *"
    whole_field = f"(?s)(?<![^{separator}\n]){spaces}{value}{spaces}(?=[{separator}\n])"
    return re.sub(whole_field, masked, text)


def _end_of_whole_rows(masked: str, separator: str) -> int:
    """Where a row starts whose quote is still open, so that it may go on in the next block."""
    found = re.search(rf'(?s)(?<![^{separator}\n]) *"(?:[^"\\]|\\.|"")*+\Z', masked)
    return masked.rfind("\n", 0, found.start()) + 1 if found else len(masked)


def _are_rows(lines: list[list[str]], layout: Layout) -> bool:
    """Whether the lines between two quotes are rows of their own, so that the quotes are stray."""
    at, width = layout.columns.positions, layout.width
    if len(lines) == 1:
        return len(lines[0]) == width > 0
    times = [x[at["time"]] if len(x) >= layout.needed else "" for x in lines if "time" in at]
    are_rows = [bool(re.search(_TIME_LIKE, time)) for time in times]
    if not any(are_rows):  # a weaker sign: prose has spaces, and ids seldom
        first = at.get("user", at.get("item", 0))
        are_rows = [width in (0, len(x)) and " " not in x[first].strip() for x in lines]
    # The line that holds the row's other fields looks like a row in any case.
    return min(sum(are_rows[1:]), sum(are_rows[:-1])) > (len(lines) - 1) / 2


def _split_rows(text: str, separator: str, first_row: int) -> pl.DataFrame:
    """The `row` and the `fields` of each line that is not empty, or a code fence."""
    lines = pl.DataFrame({"line": [text]}).select(pl.first().str.split("\n").explode())
    breaks, fields = pl.first().str.count_matches(_MASKS[2]), pl.first().str.split(separator)
    if separator == _SPACES:
        fields = fields.list.filter(pl.element() != "")
    rows = lines.select(row=first_row - 1 + (breaks + 1).cum_sum() - breaks, fields=fields)
    return rows.filter(lines["line"].str.contains(rf"[^\s`{separator}]"))


def _select(rows: pl.DataFrame, layout: Layout, path: str) -> pl.DataFrame:
    surplus = _FIELDS.list.slice(layout.width).list.join("").str.strip_chars() != ""
    uneven = rows.filter(_FIELDS.list.len() != layout.width)
    for row, fields in uneven.filter((_FIELDS.list.len() < layout.needed) | surplus).head(1).rows():
        raise files.fault(
            path,
            row,
            f"{files.quoted(layout.separator.join(fields))} has {len(fields)} fields where "
            f"{layout.width} are expected; correct or remove the row, or quote its values",
        )
    at = layout.columns.positions
    return rows.select("row", **{role: _FIELDS.list.get(at[role], null_on_oob=True) for role in at})


def _flatten(rows: pl.DataFrame, users: set[str], path: str) -> pl.DataFrame:
    """One event per item, from rows that hold a user and their items. Adds to `users`."""
    rows = rows.select("row", user=_FIELDS.list.first(), item=_FIELDS.list.slice(1))
    for row, user in rows.select("row", "user").rows():
        if user in users:
            raise files.fault(
                path,
                row,
                f"users repeat, such as {files.quoted(user)}, so the lines may hold only items; "
                "start each with its own user id, as `nl` does",
            )
        users.add(user)
    return rows.explode("item").filter(pl.col("item").str.strip_chars() != "")
