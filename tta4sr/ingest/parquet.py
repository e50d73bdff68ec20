"""Reads a Parquet file's columns, and fields inside them, as text, except for its times."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tta4sr import storage
from tta4sr.core.ids import EXACT_BELOW
from tta4sr.errors import InputError
from tta4sr.ingest import files
from tta4sr.ingest.columns import JOINERS, NEEDED, ONE_PER_ROW, Keys

_BYTES_PER_EVENT = 8  # at least, in memory; Parquet itself stores a run of equal rows only once
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


def example_row(path: str) -> dict[str, Any]:
    """A row with all of the file's records and lists, and None for each value."""

    def example(kind: pa.DataType) -> Any:
        if pa.types.is_struct(kind):
            return {field.name: example(field.type) for field in kind}
        return [example(kind.value_type)] if isinstance(kind, _LISTS) else None

    with _opened(path) as parquet:
        return example(pa.struct(parquet.schema_arrow))


def read_batches(path: str, keys: dict[str, Keys]) -> Iterator[pl.DataFrame]:
    first_row, outermost = 1, list({keys[role][0] for role in keys})
    with _opened(path) as parquet:
        for batch in parquet.iter_batches(250_000, columns=outermost):
            batch.validate(full=True)
            rows = pl.int_range(first_row, first_row + len(batch), dtype=pl.UInt32, eager=True)
            arrays = {role: batch[keys[role][0]] for role in keys} | {"row": rows.to_arrow()}
            for depth in range(1, max(map(len, keys.values()))):
                inner = {role: keys[role][depth] for role in keys if depth < len(keys[role])}
                if in_list := [role for role in inner if isinstance(arrays[role].type, _LISTS)]:
                    arrays = _exploded(arrays, in_list)
                arrays |= {role: pc.struct_field(arrays[role], [inner[role]]) for role in inner}
            values = {role: _converted(arrays[role], role) for role in keys}
            yield pl.DataFrame({"row": arrays["row"]} | values)
            first_row += len(batch)


@contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    if storage.read_bytes(path, 4) == b"PAR1":
        source = storage.open_binary(path)
    else:  # compressed as a whole
        source = pa.BufferReader(b"".join(files.content(path)))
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
        message = f"cannot read {path} as Parquet ({cause}); copy or export it again"
        raise InputError(message) from error


def _exploded(arrays: dict[str, pa.Array], in_list: list[str]) -> dict[str, pa.Array]:
    """A row for each record in the list that these roles share, and one for an empty list."""
    lists = arrays[in_list[0]]
    is_filled = pc.greater(pc.list_value_length(lists).fill_null(0), 0)
    lists = pc.if_else(is_filled, lists, pa.scalar([None], lists.type))
    owners = pc.list_parent_indices(lists)
    outer = {role: array.take(owners) for role, array in arrays.items() if role not in in_list}
    return outer | dict.fromkeys(in_list, lists.flatten())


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
    if role == "time" and (pa.types.is_duration(kind) or isinstance(kind, pa.ExtensionType)):
        raise InputError(f"the time column holds {kind}; export it as a timestamp")
    if pa.types.is_floating(kind):
        numbers = pl.Series(array).fill_nan(None)
        if role in ("user", "item") and (numbers.abs() >= EXACT_BELOW[kind.byte_width]).any():
            raise InputError(f"the {role} ids were rounded as floats; export them as text")
        return numbers.cast(pl.String).str.strip_suffix(".0")
    if pa.types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):  # unless it has fractions, drop the zeros after the point
            array = array.cast(pa.decimal256(76, 0))
    with suppress(pa.ArrowException):
        if isinstance(kind, _LISTS) and role in JOINERS:
            return pl.Series(array.cast(pa.list_(pa.string()))).list.join(JOINERS[role])
        return pl.Series(array.cast(pa.string()))
    if role not in NEEDED:  # only its name suggested it
        return pl.Series(pa.nulls(len(array), pa.string()))
    if isinstance(kind, _LISTS):
        raise InputError(f"the {role} column holds lists; {ONE_PER_ROW}")
    raise InputError(f"the {role} column holds {kind}; export it as text")
