"""Imports a user's own model class, and tries it out so that mistakes show at once."""

from typing import Any, cast

import torch
from torch import Tensor

from tta4sr import limits
from tta4sr.backbones.base import Backbone, ScoresOnly
from tta4sr.backbones.card import Padding
from tta4sr.backbones.model import Model, build
from tta4sr.backbones.opaque import TorchNetwork
from tta4sr.core import plugins
from tta4sr.errors import InputError
from tta4sr.importing import opaque
from tta4sr.importing.weights import Weights, as_model, fill, unwrapped


def convert(
    weights: Weights,
    path: str,
    config: dict[str, Any],
    item_ids: list[str],
    padding: Padding,
    window: int | None,
) -> Model:
    """`padding` and `window` apply only to a subclass of ScoresOnly."""
    if path.startswith("__main__"):
        raise InputError(f"other processes cannot import {path}; move the class into a module")
    with plugins.as_input_error(f"{path} failed to build from the arguments {config}:"):
        backbone = build(path, config)
    fill(backbone, unwrapped(weights, backbone.state_dict()))
    if isinstance(backbone, ScoresOnly):
        network = TorchNetwork(cast(torch.nn.Module, backbone))
        return opaque.convert(path, config, network, item_ids, padding, window)
    with plugins.as_input_error(f"{path} failed on a trial batch:"), torch.inference_mode():
        _try_out(backbone, len(item_ids))
    return as_model(path, config, backbone, item_ids)


def _try_out(backbone: Backbone, items: int) -> None:
    window = backbone.window
    if type(window) is not int or not 1 <= window <= limits.HISTORY_LENGTH:
        raise InputError(f"window must be a whole number from 1 to {limits.HISTORY_LENGTH:,}")
    table = backbone.item_table()
    if len(table) != items:
        raise InputError(
            f"item_table() has {len(table):,} rows for {items:,} item ids; "
            "give one id per row, and leave rows for padding and special tokens out of both"
        )
    hidden = table.shape[-1]
    _expect("item_table()", table, items, hidden)
    if (bias := backbone.item_bias()) is not None:
        _expect("item_bias()", bias, items)
    for length in 1, min(2, window), window:
        rows = torch.randint(items, (3, length), generator=torch.Generator().manual_seed(0))
        rows[0, 0], rows[1, 0] = 0, items - 1
        embedded = backbone.embed(rows)
        width = embedded.shape[-1]
        _expect("embed()", embedded, 3, length, width)
        flat = backbone.embed(rows.flatten())
        _expect("embed() of a flat tensor", flat, 3 * length, width)
        if not _close(flat, embedded.flatten(0, 1)):
            raise InputError("embed() must depend on the item alone; add positions in encode()")
        _expect("mask_embedding()", backbone.mask_embedding(), width)
        together = backbone.encode(embedded.clone())
        _expect("encode()", together, 3, hidden)
        if not _close(together, torch.cat([backbone.encode(row[None]) for row in embedded])):
            raise InputError(
                "encode() gives a history another vector when it is alone in the batch; "
                "look for a layer without batch_first=True, or dropout that ignores eval mode"
            )


def _expect(what: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape or tensor.dtype != torch.float32:
        raise InputError(
            f"{what} gave {tensor.dtype} of shape {list(tensor.shape)}, "
            f"where torch.float32 of shape {list(shape)} is needed"
        )
    if not tensor.isfinite().all():
        raise InputError(f"{what} gave NaN or infinite values")


def _close(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-3 * first.abs().max())
