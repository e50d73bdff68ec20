"""Imports checkpoints that number their items: those of Dang et al., ICSRec and FMLP-Rec.

Row 0 of their table is padding, which goes on the left, and row i is the item that their sequence
file calls i. A last row that no item of the dataset needs is the mask token's, except in FMLP-Rec.
"""

import re
from typing import Any

from tta4sr.backbones.model import Model
from tta4sr.errors import InputError
from tta4sr.importing.tensor_names import assemble, rename, size
from tta4sr.importing.weights import Weights, unwrapped

_IDENTIFYING_TENSORS = {
    "sasrec": "blocks.0.query.weight",
    "gru4rec": "gru.weight_hh_l0",
    "fmlp": "blocks.0.filter",
}


def convert(weights: Weights, item_ids: list[str], heads: int, window: int | None) -> Model:
    """The model with one row for each of `item_ids`, in their order."""
    if any(
        name.startswith(("trm_encoder.", "residual_blocks.", "v_t.")) for name in unwrapped(weights)
    ):
        raise InputError(
            "these are RecBole weights without their .json, which holds the item ids; "
            "run pipelines/export_recbole.py and keep its two files together"
        )
    weights = rename(weights)
    name = next((name for name, tensor in _IDENTIFYING_TENSORS.items() if tensor in weights), None)
    if name is None:
        raise InputError(
            "the checkpoint is not a SASRec, GRU4Rec or FMLP-Rec in a known layout; "
            "for a model of your own, give --backbone and --item-ids"
        )
    last = size(weights, "table", 0) - 1
    table, rows = weights["table"], _rows(item_ids, last)
    weights["table"] = table[rows]
    if name != "fmlp" and max(rows) < last:
        weights["mask"] = table[-1]
    if name != "sasrec":  # SASRec's attention never looks at padding
        weights["pad"] = table[0]
    settings: dict[str, Any] = {} if name == "fmlp" else {"left_padded": True}
    if name == "sasrec":
        settings["heads"] = heads
    if name == "gru4rec" and window:
        settings["window"] = window
    return assemble(name, weights, settings, item_ids)


def _rows(item_ids: list[str], largest: int) -> list[int]:
    remedy = "prepare the sequence file that the model was trained on"
    for item_id in item_ids:
        if not re.fullmatch(r"[1-9][0-9]{0,17}", item_id):
            raise InputError(
                f"the checkpoint knows items only as the numbers 1 to {largest:,}, "
                f"and the dataset has the item {item_id[:40]!r}; {remedy}"
            )
    rows = [int(item_id) for item_id in item_ids]
    if max(rows) > largest:
        raise InputError(
            f"the checkpoint has rows for items 1 to {largest:,} at most, "
            f"and the dataset's ids go up to {max(rows):,}; {remedy}"
        )
    return rows
