"""A saved model's manifest and item ids, which can be read without importing torch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import storage
from tta4sr.sequences import PAD

WEIGHTS = "weights.safetensors"
ITEMS = "items.parquet"
CURVE = "curve.json"  # the learning curve, which only `tta4sr train` writes
FORMAT = storage.Format(
    "model", "model.json", 1, "`tta4sr import` or `tta4sr train`", (WEIGHTS, ITEMS, CURVE, "logs")
)


@dataclass(frozen=True)
class Catalogue:
    """A model's own items: row i of its table is `ids[i]`, seen `counts[i]` times in training."""

    ids: pa.Array
    counts: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def numbers(self, item_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The model's number for each id, or PAD for one that it does not know."""
        found = pc.index_in(item_ids.cast(pa.string()), self.ids)
        return found.fill_null(PAD).to_numpy().astype(np.int64)


class ModelCard(storage.Folder):
    format = FORMAT

    @cached_property
    def catalogue(self) -> Catalogue:
        table = storage.read_table(storage.join(self.location, ITEMS))
        return Catalogue(table["item_id"].combine_chunks(), table["count"].to_numpy())
