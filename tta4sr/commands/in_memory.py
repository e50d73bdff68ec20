"""Saves the frames and lists that Python callers hold, so that commands read them as files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tta4sr.core.ids import as_ids
from tta4sr.errors import InputError


@dataclass(frozen=True)
class OrInMemory:
    """In a location's `Annotated`: anything but a path is first saved as a temporary file."""

    file: str
    save: Callable[[Any, Path], None]


def _save_frame(frame: Any, path: Path) -> None:
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"expected a path or a data frame, found a {type(frame).__name__}")
    try:
        if hasattr(frame, "select_dtypes"):  # pandas, whose object columns may mix any types
            levels = [name for name in frame.index.names if name and name not in frame.columns]
            frame = frame.reset_index(levels).reset_index(drop=True)
            mixed = [
                name
                for name, kind in frame.dtypes.items()
                if kind.kind == "O" or "Sparse" in str(kind)
            ]
            frame = frame.astype(dict.fromkeys(mixed, "string")).rename(columns=str)
        if hasattr(frame, "write_parquet"):  # Polars, which has types that PyArrow cannot write
            objects = [name for name, kind in frame.schema.items() if kind.is_object()]
            frame.drop(objects).write_parquet(path)
        else:
            pq.write_table(pa.table(frame), path)
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise InputError(f"cannot read the data frame: {str(error).splitlines()[0]}") from error


def _save_ids(ids: Any, path: Path) -> None:
    path.write_text("".join(f"{item}\n" for item in as_ids(ids)), encoding="utf-8")


OR_FRAME = OrInMemory("frame.parquet", _save_frame)
OR_IDS = OrInMemory("ids.txt", _save_ids)
