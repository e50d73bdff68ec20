"""The evidence index and its file. One row per item, so its size does not grow with the log."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import storage
from tta4sr.sequences import PAD

FORMAT_VERSION = 1
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Index:
    """Neighbours are row numbers, strongest first. An unused slot has strength 0."""

    item_id: pa.Array
    count: np.ndarray
    late_count: np.ndarray  # each event weighted by how near it is to the end of its history
    neighbours: np.ndarray
    neighbour_strengths: np.ndarray
    successors: np.ndarray
    successor_strengths: np.ndarray
    factors: np.ndarray  # unit length, or zero for an item without neighbours

    def _arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)[1:]}

    def write(self, location: str) -> None:
        columns = {"item_id": self.item_id}
        for name, array in self._arrays().items():
            flat = pa.array(array.ravel())
            is_matrix = array.ndim == 2
            columns[name] = (
                pa.FixedSizeListArray.from_arrays(flat, array.shape[1]) if is_matrix else flat
            )
        table = pa.table(columns, metadata={"format_version": str(FORMAT_VERSION)})
        storage.write_table(location, table)

    @classmethod
    def read(cls, location: str) -> Self:
        """A piece at a time, since whole columns would triple the memory."""
        with storage.open_parquet(location) as file:
            version = (file.schema_arrow.metadata or {}).get(b"format_version")
            storage.check_version(
                {"format_version": version and int(version)}, location, FORMAT_VERSION
            )
            ids, arrays = file.read(["item_id"])["item_id"].combine_chunks(), {}
            for name in (field.name for field in fields(cls)[1:]):
                start = 0
                for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[name]):
                    piece = _as_array(batch[name])
                    if not start:
                        arrays[name] = np.empty((len(ids), *piece.shape[1:]), piece.dtype)
                    arrays[name][start : start + len(piece)] = piece
                    start += len(piece)
        return cls(ids, **arrays)

    def aligned(self, item_ids: pa.Array) -> Self:
        """With its rows in the order of `item_ids`, for weights that number items otherwise."""
        if self.item_id.equals(item_ids):
            return self
        rows = pc.index_in(item_ids, self.item_id).fill_null(PAD).to_numpy()
        numbers = pc.index_in(self.item_id, item_ids).fill_null(PAD).to_numpy()
        arrays = {name: array[rows] for name, array in self._arrays().items()}
        for array in arrays.values():
            array[rows == PAD] = 0
        for kind in "neighbour", "successor":
            renumbered = numbers[arrays[f"{kind}s"]]
            arrays[f"{kind}_strengths"][renumbered == PAD] = 0
            arrays[f"{kind}s"] = renumbered.clip(min=0)
        return type(self)(item_ids, **arrays)


def _as_array(column: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(column.type):
        return _as_array(column.flatten()).reshape(len(column), -1)
    return column.to_numpy()
