"""Imports a model that only gives scores, and tries it out so that mistakes show at once."""

import re
from typing import Any

import torch

from tta4sr import storage
from tta4sr.backbones.card import ONNX, Interface, Padding
from tta4sr.backbones.model import Model
from tta4sr.backbones.onnx_network import OnnxNetwork, read_graph
from tta4sr.backbones.opaque import Network, Opaque
from tta4sr.core.sequences import PAD
from tta4sr.errors import InputError, warn
from tta4sr.importing.weights import as_model

PAD_LINE, MASK_LINE = "[PAD]", "[MASK]"
_WINDOW = 50
_NO_ITEM = re.compile(r"PAD|(?i:[<\[_]+(pad|padding|mask)[>\]_]+|item[ _]?ids?)")


def from_onnx(location: str, lines: list[str], padding: Padding, window: int | None) -> Model:
    with storage.local_copy(location) as path:
        graph = read_graph(path, location, with_external_weights=True).SerializeToString()
    return convert(ONNX, {}, OnnxNetwork(graph), lines, padding, window)


def convert(
    name: str,
    config: dict[str, Any],
    network: Network,
    lines: list[str],
    padding: Padding,
    window: int | None,
) -> Model:
    """Line i of `lines` names the model's input number i and its output column i."""
    pads, masks = ([n for n, line in enumerate(lines) if line == x] for x in (PAD_LINE, MASK_LINE))
    item_ids = [line for line in lines if line not in (PAD_LINE, MASK_LINE)]
    if len(masks) > 1 or not item_ids:
        raise InputError(f"--item-ids must have some item ids, and at most one {MASK_LINE} line")
    for line in filter(_NO_ITEM.fullmatch, [*item_ids[:2], *item_ids[-2:]]):
        raise InputError(
            f"--item-ids has the line {line!r}; leave out a header, and write {PAD_LINE} or "
            f"{MASK_LINE} for those tokens"
        )
    if not (pads or padding == "none" or network.takes_mask or network.takes_length):
        raise InputError(
            f"--item-ids has no {PAD_LINE} line. Line i, from 0, names the model's number i, so "
            f"put {PAD_LINE} at its padding's number, usually on top; or give --padding none"
        )
    if network.width and padding == "none":
        raise InputError(f"the graph takes exactly {network.width} items; give --padding its side")
    if network.width and window not in (None, network.width):
        raise InputError(f"the graph takes exactly {network.width} items; leave out --window")
    window = network.width or window or _WINDOW
    interface = Interface(window, padding, pads, masks[0] if masks else None)
    backbone = _tried_out(Opaque(network, interface, len(item_ids)).eval(), len(lines))
    return as_model(name, config, backbone, item_ids)


@torch.inference_mode()
def _tried_out(backbone: Opaque, lines: int) -> Opaque:
    """The same, with what a trial shows: whether it gives probabilities, and can take a batch."""
    items, window = backbone.items, backbone.window
    histories = torch.randint(items, (3, window), generator=torch.Generator().manual_seed(0))
    # At first only a low number, so that too many lines do not fail inside the model. What a mask
    # marks is not known yet, and the wrong guess may give NaN.
    guesses = [backbone.changed(mask_marks_padding=marks) for marks in (False, True)]
    outputs = [guess.all_columns(histories * 0) for guess in guesses]
    columns = outputs[0].shape[1]
    if columns != items and not int(backbone.numbers[items - 1]) < columns <= lines:
        raise InputError(
            f"the model scores {columns:,} columns and --item-ids has {lines:,} lines; "
            f"give a line for each column, with {PAD_LINE} and {MASK_LINE} for those tokens"
        )
    histories[0, -1], histories[1, : window // 2], histories[2, :-1] = items - 1, PAD, PAD
    together, alone, again = (
        torch.cat([backbone.all_columns(some) for some in histories.split(size)])
        for size in (3, 1, 1)
    )
    if not _are_close(alone, again):
        raise InputError("the model's scores are random; export it in eval mode, without dropout")
    if mixes_histories := not _are_close(together, alone):
        warn(
            "a history's scores depend on the others in its batch, as after dynamic quantisation, "
            "so the model gets one at a time, which is slow"
        )
    return backbone.changed(
        gives_probabilities=any(map(_are_probabilities, outputs)), one_at_a_time=mixes_histories
    )


def _are_probabilities(rows: torch.Tensor) -> bool:
    return bool((rows >= 0).all() and (rows.sum(1) - 1).abs().max() < 0.01)


def _are_close(first: torch.Tensor, second: torch.Tensor) -> bool:
    spread = float(first.nan_to_num(0, 0, 0).abs().median())
    return torch.allclose(first, second, 1e-2, 1e-2 * spread, equal_nan=True)
