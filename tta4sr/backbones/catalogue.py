"""A model's item ids, and the look-up from a log's ids to the model's item numbers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tta4sr.core.ids import WHOLE_FLOAT
from tta4sr.core.sequences import PAD


@dataclass(frozen=True)
class Catalogue:
    """A model's own items: row i of its table is `ids[i]`, seen `counts[i]` times in training."""

    ids: pa.Array
    counts: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def numbers(self, item_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The model's number for each id, or PAD for one that it does not know.

        An id that it lacks in that spelling may match without spaces round it, or as 7 for 7.0.
        """
        item_ids = item_ids.cast(pa.string())
        numbers = _positions(item_ids, self.ids)
        if len(missing := np.flatnonzero(numbers == PAD)):
            respelled = _plain(pc.utf8_trim_whitespace(item_ids.take(missing)))
            numbers[missing] = _positions(respelled, self.plain_ids)
        return numbers

    @cached_property
    def plain_ids(self) -> pa.Array:
        return _plain(self.ids)

    @property
    def has_float_ids(self) -> bool:
        return not self.plain_ids.equals(self.ids)


def _positions(ids: pa.Array, among: pa.Array) -> np.ndarray:
    return pc.index_in(ids, among).fill_null(PAD).to_numpy().astype(np.int64)


def _plain(ids: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(ids, WHOLE_FLOAT, r"\1")
