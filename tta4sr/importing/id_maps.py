"""Reads --item-ids: a list with one id a line, or an id map in JSON, Parquet or CSV.

A map may not say which column is the index, or where the padding goes. So it gives every possible
reading, and the importer keeps the one that fits the dataset.
"""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from tta4sr import storage
from tta4sr.core.ids import plain
from tta4sr.errors import InputError
from tta4sr.ingest import files

SPECIAL_LINES = PAD_LINE, MASK_LINE, UNUSED_LINE = "[PAD]", "[MASK]", "[UNUSED]"
# What maps call the tokens that are no items, without their brackets.
_TOKENS = (
    dict.fromkeys(["pad", "padding", "null", "none", "nan", ""], PAD_LINE)
    | dict.fromkeys(["unk", "unknown", "oov", "unused", "cls", "sep", "bos", "eos"], UNUSED_LINE)
    | {"mask": MASK_LINE}
)
_INDEX_NAME = r"(?i)(idx|index|keys|values)$"
_ID_NAME = r"(?i)\D*(id|item|product|token|sku|asin|code|name|label)\D*"
_MOST_COLUMNS = 1000
_MOST_GAPS = 10  # numbers for each id. A column that is more sparse is no index
_MOSTLY_DISTINCT = 0.9  # a column of such numbers is meant as an index, whatever its name
_NO_INDEX = "", "-1", "nan"  # of an id that the model lacks

Table = dict[str, list[Any]]  # equally long columns, by name
Numbers = Sequence[int | None]  # each row's in the model


def read_id_map(location: str, dataset_ids: Iterable[str]) -> dict[str, list[str]]:
    """Each reading, by a description of it. Its line i names the model's number i."""
    known = set(dataset_ids)
    known |= {plain(item) for item in known if "." in item}
    if storage.read_bytes(location, 4) == b"PAR1":
        tables = [_parquet_table(location)]
    else:
        lines = _read_lines(location) or [""]
        while len(lines) > 1 and not lines[-1]:
            lines.pop()
        tables = _json_tables(lines, location) or _csv_tables(lines, location, known)
        if not tables and "" in lines:
            raise InputError(f"{location}, line {lines.index('') + 1} is empty; give one id a line")
        if not tables:
            return {"one id a line": lines}
    return _readings(tables, known, location)


def _readings(tables: list[Table], known: Set[str], location: str) -> dict[str, list[str]]:
    readings: dict[tuple[str, ...], str] = {}
    errors = []
    for table, name in _id_columns(tables, known):
        try:
            orders = _indexes(table, name, location)
        except InputError as error:  # as of a map from ids to counts, beside the right one
            errors.append(error)
            continue
        for order, numbers in orders.items():
            lines = _in_order(table[name], numbers, known)
            described = f"the ids in {name!r:.40}, by {order:.40}"
            if PAD_LINE not in lines:
                readings.setdefault((PAD_LINE, *lines), f"{described}, after a padding token")
            readings.setdefault(tuple(lines), described)
            if PAD_LINE not in lines:
                readings.setdefault((*lines, PAD_LINE), f"{described}, before a padding token")
    if not readings:
        raise errors[0] if errors else InputError(f"{location} holds no item ids")
    return {described: list(lines) for lines, described in readings.items()}


def _read_lines(location: str) -> list[str]:
    if location.lower().endswith(".json"):  # a large map on one line is past the limit for a line
        with suppress(UnicodeError):
            return [
                line.decode("utf-8-sig").strip()
                for line in storage.read_bytes(location).splitlines()
            ]
    return files.read_lines(location)


def _parquet_table(location: str) -> Table:
    table = storage.read_table(location)
    columns = table.to_pydict()
    # pandas stores an evenly spaced index only as metadata, and names any other among the columns.
    with suppress(ValueError, KeyError, TypeError):
        [index] = table.schema.pandas_metadata["index_columns"]
        if len(numbers := range(index["start"], index["stop"], index["step"])) == len(table):
            columns.setdefault(index["name"] or "__index_level_0__", list(numbers))
    return columns


def _json_tables(lines: list[str], location: str) -> list[Table]:
    """Nothing if the text is not JSON."""
    are_records = len(lines) > 1 and re.fullmatch("{.*}", lines[0])
    text = f"[{','.join(filter(None, lines))}]" if are_records else "\n".join(lines)
    try:
        content = json.loads(text)
        return list(_tables_in(content, "JSON")) if isinstance(content, dict | list) else []
    except (ValueError, RecursionError) as error:
        if re.match(r'\[?\s*{\s*"|\[\s*"', text) or location.lower().endswith(".json"):
            raise InputError(f"{location} is not valid JSON: {error}") from error
        return []


def _tables_in(content: dict | list, name: str) -> Iterator[Table]:
    entries = _as_dict(content)
    keys = {f"{name} keys": list(content)} if isinstance(content, dict) else {}
    inner = {key: _as_dict(one) for key, one in entries.items() if isinstance(one, dict | list)}
    if not inner:
        yield keys | {f"{name} {'values' if keys else 'list'}": list(entries.values())}
    elif len(inner) == len(entries) > len(fields := max(inner.values(), key=len)):  # records
        yield keys | {str(field): [one.get(field) for one in inner.values()] for field in fields}
    else:  # several maps, or the columns of one
        for key in inner:
            yield from _tables_in(entries[key], str(key))
        if len(inner) > 1 and len(set(map(len, inner.values()))) == 1:
            yield {str(key): list(one.values()) for key, one in inner.items()}


def _as_dict(content: dict | list) -> dict:
    return content if isinstance(content, dict) else dict(enumerate(content))


def _csv_tables(lines: list[str], location: str, known: Set[str]) -> list[Table]:
    """Ids may hold any separator, so the right one is that which shows most of the dataset's."""
    is_csv = bool(re.search(r"(?i)\.[ct]sv(\.\w+)?$", location))
    separators = [one for one in "\t,;| " if one in "".join(lines[:3])] or [","] * is_csv
    best, most = [], len(known & set(lines)) - is_csv
    for separator in separators:
        with suppress(csv.Error):
            columns = _csv_columns(lines, separator)
            count = max((_count_known(column, known) for column in columns), default=-1)
            if count > most and (is_csv or len(columns) > 1):
                best, most = columns, count
    if not best:
        return []
    names = [_as_text(column[0], known) for column in best]
    if _is_header(names, best, known):
        return [{name: list(column[1:]) for name, column in zip(names, best, strict=True)}]
    return [{f"column {number}": list(column) for number, column in enumerate(best, 1)}]


def _is_header(names: list[str], columns: list[tuple[str, ...]], known: Set[str]) -> bool:
    if names == ["", "0"]:  # as pandas saves a series
        return True
    if any(
        name in known or name.isdigit() or _token(name, 0) != name for name in filter(None, names)
    ):
        return False
    heads_numbers = any(
        name and "".join(column[1:]).replace(".", "").isdigit()
        for name, column in zip(names, columns, strict=True)
    )
    return heads_numbers or any(re.fullmatch(_ID_NAME, name) for name in names)


def _csv_columns(lines: list[str], separator: str) -> list[tuple[str, ...]]:
    rows = list(filter(None, csv.reader(lines, delimiter=separator)))
    width = max(map(len, rows), default=0)
    if not 0 < width <= _MOST_COLUMNS:
        return []
    # A line has lost the tab beside an empty cell: the padding's id, or the index's name.
    rows = [row * width if row == ["0"] else row for row in rows]
    rows[0][:0] = [""] * (width - len(rows[0]))
    return list(zip_longest(*rows, fillvalue=""))


def _as_text(value: Any, known: Set[str]) -> str:
    """A missing value among whole numbers turns them into floats."""
    text = "" if value is None else str(value).strip().encode(errors="replace").decode()
    return text if text in known or "." not in text else plain(text)


def _count_known(values: Iterable[Any], known: Set[str]) -> int:
    return len(known & {_as_text(value, known) for value in values})


def _id_columns(tables: list[Table], known: Set[str]) -> list[tuple[Table, str]]:
    """A name such as `item_id` may mean the id or the index, so ids are found by their values."""
    columns = [
        (_count_known(values, known), table, name)
        for table in tables
        for name, values in table.items()
        if values
    ]
    most = max((count for count, _, _ in columns), default=0)
    return [(table, name) for count, table, name in columns if 2 * count >= most]


def _in_order(ids: list[Any], numbers: Numbers, known: Set[str]) -> list[str]:
    by_number = {n: value for n, value in zip(numbers, ids, strict=True) if n is not None}
    lines = [UNUSED_LINE] * (max(by_number) + 1)
    for number, value in by_number.items():
        item = _as_text(value, known)
        lines[number] = item if item in known else _token(item, number)
    if lines[0] == UNUSED_LINE and PAD_LINE not in lines:
        lines[0] = PAD_LINE
    return lines


def _indexes(table: Table, id_column: str, where: str) -> dict[str, Numbers]:
    """The columns that may number the rows, and the rows' own order unless one is named so.

    An index with a slip in it is an error, since the rows' order may fit the dataset in part.
    """
    found: dict[str, Numbers] = {}
    named: dict[str, Numbers] = {}
    rows, slip = len(table[id_column]), None
    for name in (name for name in table if name != id_column):
        texts = [_as_text(value, set()) for value in table[name]]
        cells = [text for text in texts if text not in _NO_INDEX]
        counts = Counter(int(text) for text in cells if text.isdecimal() and len(text) < 10)
        if counts.total() <= rows / 2 or max(counts) >= _MOST_GAPS * rows:
            continue
        is_named = re.search(_INDEX_NAME, name)
        if len(counts) == len(cells):
            numbers = [None if text in _NO_INDEX else int(text) for text in texts]
            (named if is_named else found)[repr(name)] = numbers
        elif is_named:
            raise _faulty_index(cells, where)
        elif len(counts) >= _MOSTLY_DISTINCT * len(cells):
            slip = _faulty_index(cells, where)
    if slip and not (named or found):
        raise slip
    return named or found | {"their order": list(range(rows))}


def _faulty_index(cells: list[str], where: str) -> InputError:
    [(commonest, count)] = Counter(cells).most_common(1)
    if count > 1:
        return InputError(
            f"{where} gives {count:,} ids the index {commonest:.40}; each needs its own"
        )
    odd = max(cells, key=lambda text: (not text.isdecimal(), len(text)))
    return InputError(f"{where} has the index {odd!r:.40}; give a whole number, or none")


def _token(text: str, number: int) -> str:
    """Past number 0, a bare word in lower case may be an item, such as a shop's `mask`."""
    if number == 0 and text in ("0", "-1"):
        return PAD_LINE
    word = text.strip("<>[]_").lower()
    return _TOKENS.get(word, text) if number == 0 or word != text or not text else text
