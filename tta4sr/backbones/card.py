"""A saved model's manifest and item ids, which can be read without importing torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import storage
from tta4sr.backbones.interface import ONNX, Interface
from tta4sr.core.ids import WHOLE_FLOAT
from tta4sr.core.own_code import code_hash
from tta4sr.core.sequences import PAD
from tta4sr.data.dataset import Dataset
from tta4sr.data.repeats import has_many_repeats
from tta4sr.errors import InputError

WEIGHTS = "weights.safetensors"
GRAPH = "model.onnx"  # in place of the weights
ITEMS = "items.parquet"
CURVE = "curve.json"  # the learning curve, which only `tta4sr train` writes
_RESTORE = "restore the folder, or import the model again"
FORMAT = storage.Format(
    "model",
    "model.json",
    3,
    "`tta4sr import` or `tta4sr train`",
    (WEIGHTS, GRAPH, ITEMS, CURVE, storage.LOG),
)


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


def fingerprint(described: dict[str, Any], ids: pa.Array, weights_sha256: str) -> str:
    """`described` has the manifest's fields. Version 1 had neither `interface` nor `code`."""
    later = [described[key] for key in ("interface", "code") if key in described]
    first = [described["backbone"], described["config"], ids.to_pylist(), weights_sha256]
    return storage.digest(first + later)


class ModelCard(storage.Folder):
    format = FORMAT

    @property
    def weights_file(self) -> str:
        return GRAPH if self.manifest["backbone"] == ONNX else WEIGHTS

    @property
    def keep_seen(self) -> bool | None:
        """The seen-item rule that it was trained or imported with. Before version 3, None."""
        return self.manifest["trained_on"].get("keep_seen")

    def keeps_seen_on(self, data: Dataset) -> bool:
        return has_many_repeats(data) if self.keep_seen is None else self.keep_seen

    @cached_property
    def interface(self) -> Interface | None:
        """Only an opaque model has one."""
        try:
            return Interface(**self.manifest["interface"]) if "interface" in self.manifest else None
        except TypeError as error:
            raise InputError(f"{self.location} has a damaged `interface`; {_RESTORE}") from error

    @cached_property
    def fingerprint(self) -> str:
        """That of the manifest, unless the user's own code has changed since the import."""
        recorded, code = self.manifest["fingerprint"], self.manifest.get("code")
        current = code and code_hash(self.manifest["backbone"])
        return recorded if current == code else storage.digest([recorded, current])

    @cached_property
    def catalogue(self) -> Catalogue:
        table = storage.read_table(location := storage.join(self.location, ITEMS))
        if not {"item_id", "count"} <= set(table.column_names):
            raise InputError(f"{location} is not a model's list of items; {_RESTORE}")
        return Catalogue(table["item_id"].combine_chunks(), table["count"].to_numpy())

    def verify(self, weights: str) -> None:
        """Raise unless the item ids and this copy of the weights are those of the manifest."""
        found = fingerprint(self.manifest, self.catalogue.ids, storage.sha256(weights))
        self.check_unchanged()
        if found != self.manifest["fingerprint"]:
            file = storage.join(self.location, self.weights_file)
            raise InputError(
                f"{file} and {ITEMS} do not match the fingerprint "
                f"in {FORMAT.manifest}, so one of the three was changed; {_RESTORE}"
            )
