"""Reads a Parquet file's columns as text, like any other file's, except for its times."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tta4sr.core.ids import EXACT_BELOW
from tta4sr.errors import InputError
from tta4sr.ingest.columns import ONE_PER_ROW
from tta4sr.ingest.compression import DamagedArchive, check_expansion, open_content

_BATCH = 250_000
_BYTES_PER_EVENT = 8  # at least, in memory; Parquet itself stores a run of equal rows only once


def column_names(path: str) -> list[str]:
    with _opened(path) as parquet:
        return parquet.schema_arrow.names


def read_batches(path: str, names: dict[str, str]) -> Iterator[pl.DataFrame]:
    row = 1
    with _opened(path) as parquet:
        for batch in parquet.iter_batches(_BATCH, columns=list(names.values())):
            batch.validate(full=True)
            values = {role: _converted(batch[name], role, path) for role, name in names.items()}
            yield pl.DataFrame(values).with_row_index("row", row)
            row += len(batch)


@contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    try:
        with open_content(path) as file:
            source = file if file.seekable() else pa.BufferReader(file.read())
            # As nanoseconds, Spark's old timestamps would wrap round after 2262.
            with pq.ParquetFile(source, coerce_int96_timestamp_unit="us") as parquet:
                groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
                size = sum(max(x.total_byte_size, x.num_rows * _BYTES_PER_EVENT) for x in groups)
                check_expansion(path, size, source.seek(0, 2))
                yield parquet
    except (OSError, UnicodeError, KeyError, pa.ArrowException, DamagedArchive) as error:
        cause = " ".join(str(error).split())[:100]
        message = f"cannot read {path} as Parquet ({cause}); copy or export it again"
        raise InputError(message) from error


def _converted(array: pa.Array, role: str, path: str) -> pl.Series:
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
            raise InputError(f"{path}: the {role} ids were rounded as floats; export them as text")
        return numbers.cast(pl.String).str.strip_suffix(".0")
    if pa.types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):  # unless it has fractions, drop the zeros after the point
            array = array.cast(pa.decimal256(76, 0))
    if role == "time" and (pa.types.is_duration(kind) or isinstance(kind, pa.ExtensionType)):
        raise InputError(f"{path}: the time column holds {kind}; export it as a timestamp")
    if pa.types.is_nested(kind):
        raise InputError(f"{path}: the {role} column holds lists or records; {ONE_PER_ROW}")
    try:
        return pl.Series(array.cast(pa.string()))
    except pa.ArrowException as error:
        raise InputError(f"{path}: the {role} column holds {kind}; export it as text") from error
