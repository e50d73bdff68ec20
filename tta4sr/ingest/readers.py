"""Opens a Parquet, JSON Lines or delimited file as batches of rows.

A batch has `row`, the row's number in the file, and a column per role (user, item, time and so on).
Values are text, but for Parquet's times. A row that holds a list of events gives a row for each.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tta4sr import limits, storage
from tta4sr.core.ids import EXACT_BELOW, ROUNDED, plain
from tta4sr.errors import InputError
from tta4sr.ingest import files
from tta4sr.ingest.columns import ONE_PER_ROW, Columns, Wanted, locate, named
from tta4sr.ingest.delimited import find_layout, read_delimited
from tta4sr.ingest.options import LogFormat

Keys = tuple[str, ...]  # the way to a field through a row's records
Field = tuple[Keys, Keys]  # a field, and the innermost list of records that it is in

_SAMPLE_LINES = 1000
_BYTES_PER_EVENT = 8  # at least, in memory; Parquet itself stores a run of equal rows only once
_JOINERS = {"categories": "|", "description": " "}  # the roles whose value may be a list
_NEXT_RECORD = re.compile(r"(?:[\s,\[\]]|(?://|#|```).*)*+(?=.)")  # past comments and brackets
# Numbers stay text, so that no id or time is rounded. An id that was rounded stays recognisable.
_JSON = json.JSONDecoder(
    parse_int=str,
    parse_float=lambda text: text if re.match(ROUNDED, text) else plain(text),
    parse_constant=lambda _: None,
)


@dataclass(frozen=True)
class OpenFile:
    format: LogFormat
    columns: Columns
    batches: Iterator[pl.DataFrame]  # without the columns' constants
    first_event: int = 0  # the rows before this one are records of another sort

    def __iter__(self) -> Iterator[pl.DataFrame]:
        constants = {role: pl.lit(x, pl.String) for role, x in self.columns.constants.items()}
        return (batch.with_columns(**constants) for batch in self.batches)


def open_file(path: str, format: LogFormat, wanted: Wanted, encoding: str) -> OpenFile:
    if format == "parquet" or next(files.content(path), b"").startswith(b"PAR1"):
        with _parquet(path) as parquet:
            example = _example(pa.struct(parquet.schema_arrow))
        columns, keys = _locate_fields(_fields(example), wanted, path, path)
        batches = _parquet_batches(path, keys)
        return OpenFile("parquet" if format == "auto" else format, columns, batches)
    filled = (
        (row, x[:100_000]) for row, x in files.lines(path, encoding) if re.search(r'[^\s,;|:"]', x)
    )
    if not (lines := dict(islice(filled, _SAMPLE_LINES))):
        return OpenFile(format, Columns({}, {}, {}), iter(()))
    start = "".join(f"\n{line}" for line in islice(lines.values(), 3))
    if format == "jsonl" or re.search(r"""^\n\s*\[\s*$|\n[\[ \t]*\{\s*["']""", start, re.M):
        return _open_json(path, "jsonl" if format == "auto" else format, wanted, encoding)
    layout = find_layout(path, lines, format, wanted)
    return OpenFile(layout.format, layout.columns, read_delimited(path, encoding, layout))


def _fields(value: Any, keys: Keys = (), within: Keys = ()) -> Iterator[Field]:
    if isinstance(value, dict) and len(keys) < 10:
        for key, inner in value.items():
            yield from _fields(inner, (*keys, key), within)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for inner in value:
            yield from _fields(inner, keys, keys)
    else:
        yield keys, within


def _locate_fields(
    found: Iterable[Field], wanted: Wanted, path: str, where: str
) -> tuple[Columns, dict[str, Keys]]:
    fields: dict[str, Field] = {}
    for keys, within in sorted(dict.fromkeys(found), key=lambda field: len(field[0])):
        fields.setdefault(".".join(keys), (keys, within))  # a name that really has a dot wins
    records = {keys[:end] for keys, _ in fields.values() for end in range(len(keys))}
    names = [name for name in fields if fields[name][0] not in records]  # which may be null
    for item in named(names, "item", wanted["item"])[:1]:
        # The item's list holds the events. They take the row's fields, and their own time first.
        events = fields[names[item]][1]
        usable = [x for x in names if fields[x][1] == events[: len(fields[x][1])]]
        names = usable if len(named(names, "item", wanted["item"])) == 1 else names
        own = [name for name in names if events and fields[name][1] == events]
        if wanted.get("time", "") is None and len(times := named(own, "time")) == 1:
            wanted = wanted | {"time": own[times[0]]}
    columns = locate(names, wanted, path, where)
    return columns, {role: fields[columns.names[role]][0] for role in columns.positions}


def _open_json(path: str, format: LogFormat, wanted: Wanted, encoding: str) -> OpenFile:
    """A feed may start with records of another sort, such as its catalogue, so look further on."""
    ids: Wanted = {role: wanted[role] for role in ("user", "item") if role in wanted}

    def is_event(shape: tuple[Field, ...]) -> bool:
        with suppress(InputError):
            return bool(_locate_fields(shape, ids, path, path))
        return False

    for sample in _SAMPLE_LINES, 30 * _SAMPLE_LINES, 1000 * _SAMPLE_LINES:
        starts, ends = dict[tuple[Field, ...], int](), dict[tuple[Field, ...], int]()
        for row, record in islice(_records(path, encoding), sample):
            starts.setdefault(shape := tuple(dict.fromkeys(_fields(record))), row)
            ends[shape] = row
        first = next((row for shape, row in starts.items() if is_event(shape)), 0)
        fields = [field for shape, row in ends.items() if row >= first for field in shape]
        try:
            columns, keys = _locate_fields(fields, wanted, path, path)
            return OpenFile(format, columns, _json_batches(path, encoding, keys), first)
        except InputError as error:
            refusal = error
    raise refusal


def _records(path: str, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with its first line's row. They may stand in an array, and span lines."""
    row, text = 1, ""
    for _, block in chain(files.blocks(path, encoding), [(0, "")]):
        text, start, end = text + block, 0, 0
        while found := _NEXT_RECORD.match(text, end):
            row, start = row + text.count("\n", start, found.end()), found.end()
            try:
                record, end = _JSON.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                if block and getattr(error, "pos", 0) == len(text) < start + limits.LINE_LENGTH:
                    break  # it goes on in the next block
                record = None
            if type(record) is not dict:
                line = files.quoted(text[start : text.find("\n", start)])
                raise files.fault(
                    path, row, f"{line} is not a whole JSON object; correct or remove it"
                )
            yield row, record
        row, text = (row, text[start:]) if found else (row + text.count("\n", start), "")


def _json_batches(path: str, encoding: str, keys: dict[str, Keys]) -> Iterator[pl.DataFrame]:
    records = _records(path, encoding)
    if to_item := keys.get("item", ())[:-1]:
        records = ((row, one) for row, record in records for one in _exploded(record, to_item))
    while batch := list(islice(records, 10_000)):
        rows, events = zip(*batch, strict=True)
        table = {"row": pl.Series(rows, dtype=pl.UInt32)}
        for role, way in keys.items():
            values: Any = events
            for key in way:
                values = [value.get(key) if type(value) is dict else None for value in values]
            try:
                table[role] = pl.Series(values, dtype=pl.String)
            except (TypeError, UnicodeError):
                texts = [
                    _text(x, role, way, path, row) for row, x in zip(rows, values, strict=True)
                ]
                table[role] = pl.Series(texts, dtype=pl.String)
        yield pl.DataFrame(table)


def _exploded(value: Any, keys: Keys) -> list[Any]:
    """A copy of `value` for each record in the lists along `keys`, and one for an empty list."""
    if type(value) is list:
        return [one for part in value or [None] for one in _exploded(part, keys)]
    if keys and type(value) is dict:
        return [value | {keys[0]: one} for one in _exploded(value.get(keys[0]), keys[1:])]
    return [value]


def _text(value: Any, role: str, keys: Keys, path: str, row: int) -> str | None:
    if isinstance(value, list) and role in _JOINERS:
        return _JOINERS[role].join(_text(part, role, keys, path, row) or "" for part in value)
    if isinstance(value, list | dict) and role in ("user", "item", "time", "rating"):
        name = files.quoted(".".join(keys))
        raise files.fault(path, row, f"{name} holds several values; {ONE_PER_ROW}")
    if isinstance(value, str):  # JSON can spell half of a character, which UTF-8 cannot
        return value.encode(errors="backslashreplace").decode()
    return None if value is None else json.dumps(value)


@contextmanager
def _parquet(path: str) -> Iterator[pq.ParquetFile]:
    is_packed = storage.read_bytes(path, 4) != b"PAR1"
    source = (
        pa.BufferReader(b"".join(files.content(path))) if is_packed else storage.open_binary(path)
    )
    try:
        # As nanoseconds, Spark's old timestamps would wrap round after 2262.
        with source, pq.ParquetFile(source, coerce_int96_timestamp_unit="us") as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            size = sum(max(x.total_byte_size, x.num_rows * _BYTES_PER_EVENT) for x in groups)
            files.check_expansion(size, source.seek(0, 2))
            yield parquet
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (OSError, UnicodeError, KeyError, pa.ArrowException) as error:
        cause = " ".join(str(error).split())[:100]
        raise InputError(
            f"cannot read {path} as Parquet ({cause}); copy or export it again"
        ) from error


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _example(kind: pa.DataType) -> Any:
    """A value with the records and lists of this type."""
    if pa.types.is_struct(kind):
        return {field.name: _example(field.type) for field in kind}
    return [_example(kind.value_type)] if _is_list(kind) else None


def _parquet_batches(path: str, keys: dict[str, Keys]) -> Iterator[pl.DataFrame]:
    row, tops = 1, list({way[0] for way in keys.values()})
    with _parquet(path) as parquet:
        for batch in parquet.iter_batches(250_000, columns=tops):
            batch.validate(full=True)
            rows = pl.int_range(row, row := row + len(batch), dtype=pl.UInt32, eager=True)
            arrays = {role: batch[way[0]] for role, way in keys.items()}
            for depth in range(1, max(map(len, keys.values()))):
                inner = [role for role in keys if depth < len(keys[role])]
                if lists := [role for role in inner if _is_list(arrays[role].type)]:
                    events = arrays[lists[0]]  # an empty list is a row without an item
                    is_filled = pc.greater(pc.list_value_length(events).fill_null(0), 0)
                    events = pc.if_else(is_filled, events, pa.scalar([None], events.type))
                    owners = pc.list_parent_indices(events)
                    arrays = {
                        r: events.flatten() if r in lists else x.take(owners)
                        for r, x in arrays.items()
                    }
                    rows = rows.gather(owners.to_numpy())
                arrays |= {r: pc.struct_field(arrays[r], [keys[r][depth]]) for r in inner}
            yield pl.DataFrame({"row": rows} | {r: _converted(x, r) for r, x in arrays.items()})


def _converted(array: pa.Array, role: str) -> pl.Series:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if isinstance(kind, pa.UuidType):
        return pl.Series([value and str(value) for value in array.to_pylist()], dtype=pl.String)
    if pa.types.is_timestamp(kind):  # stored in UTC, so the zone, which Polars may lack, can go
        array = array.cast(pa.timestamp(kind.unit))
    if role == "time" and (pa.types.is_timestamp(kind) or kind in (pa.date32(), pa.int64())):
        return pl.Series(array)
    if pa.types.is_floating(kind):
        numbers = pl.Series(array).fill_nan(None)
        if role in ("user", "item") and (numbers.abs() >= EXACT_BELOW[kind.byte_width]).any():
            raise InputError(f"the {role} ids were rounded as floats; export them as text")
        return numbers.cast(pl.String).str.strip_suffix(".0")
    if pa.types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):  # unless it has fractions, drop the zeros after the point
            array = array.cast(pa.decimal256(76, 0))
    with suppress(pa.ArrowException):
        if _is_list(kind) and role in _JOINERS:
            return pl.Series(array.cast(pa.list_(pa.string()))).list.join(_JOINERS[role])
        if role != "time" or not (pa.types.is_duration(kind) or isinstance(kind, pa.ExtensionType)):
            return pl.Series(array.cast(pa.string()))
    if role not in ("user", "item", "time", "rating"):  # one that only its name suggested
        return pl.Series(pa.nulls(len(array), pa.string()))
    what = f"lists; {ONE_PER_ROW}" if _is_list(kind) else f"{kind}; export it as text"
    raise InputError(f"the {role} column holds {what}")
