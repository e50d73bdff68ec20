"""A saved model's manifest and item ids, which can be read without importing torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NotRequired, TypedDict

import pyarrow as pa

from tta4sr import storage
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.core.plugins import code_hash
from tta4sr.data.dataset import Dataset, Through, has_many_repeats
from tta4sr.errors import InputError

ONNX = "onnx"  # the `backbone` of a model that is an ONNX graph
Padding = Literal["left", "right", "none"]
Variant = Literal[
    "zeroed", "query-norm", "post-norm", "pre-norm"
]  # of pmixer's SASRec, oldest first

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
class Interface:
    """What an opaque model takes and gives. Such a model shows no embeddings, only scores.

    It has a number for each item, and for its special tokens. An item's number is both its input
    value and its output column.
    """

    window: int
    padding: Padding
    pads: list[int]  # the first pads a history, and any others are merely unused
    mask: int | None = None
    gives_probabilities: bool = False  # and not logits
    mask_marks_padding: bool = False  # in a mask input, and not the items
    one_at_a_time: bool = False  # because the histories of a batch affect each other

    @property
    def specials(self) -> list[int]:
        return self.pads + ([] if self.mask is None else [self.mask])


class TrainedOn(TypedDict):
    source: str  # `train`, or the name of the imported file
    dataset: str | None  # its fingerprint. Only `train` can vouch for what the weights have seen
    training_rows: str | None  # the fingerprint of the events that it learned from
    through: Through  # the last split among those events
    until: int | None  # their end, in nanoseconds since 1970 UTC
    keep_seen: bool | None  # the seen-item rule. Before version 3, None
    options: dict[str, Any]  # that the dataset was prepared with
    checks: NotRequired[dict[str, Any]]  # after `import`
    # After `train`:
    recipe: NotRequired[dict[str, Any]]
    workers: NotRequired[int]
    epochs: NotRequired[int]
    best_epoch: NotRequired[int]
    validation_ndcg_at_10: NotRequired[float | None]


class ModelManifest(TypedDict):
    kind: str
    format_version: int
    backbone: str  # a built-in name, `onnx`, or an import path
    config: dict[str, Any]  # the constructor's arguments
    interface: NotRequired[dict[str, Any]]  # an opaque model's
    code: NotRequired[str]  # the hash of a user's own backbone
    items: int
    window: int
    fingerprint: str
    trained_on: TrainedOn


def fingerprint(described: Mapping[str, Any], ids: pa.Array, weights_sha256: str) -> str:
    """`described` has the manifest's fields. Version 1 had neither `interface` nor `code`."""
    later = [described[key] for key in ("interface", "code") if key in described]
    first = [described["backbone"], described["config"], ids.to_pylist(), weights_sha256]
    return storage.digest(first + later)


class ModelCard(storage.Folder):
    format = FORMAT
    manifest: ModelManifest  # type: ignore[assignment]

    @property
    def weights_file(self) -> str:
        return GRAPH if self.manifest["backbone"] == ONNX else WEIGHTS

    @property
    def keep_seen(self) -> bool | None:
        return self.manifest["trained_on"]["keep_seen"]

    def keeps_seen_on(self, data: Dataset) -> bool:
        """Its own rule, unless that was chosen for other targets than this dataset's."""
        own = self.manifest["trained_on"]["options"].get("target_kind", [])
        if self.keep_seen is None or own != data.manifest["options"]["target_kind"]:
            return has_many_repeats(data)
        return self.keep_seen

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
