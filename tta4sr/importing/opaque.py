"""Imports a model that only gives scores, and tries it out so that mistakes show at once."""

from dataclasses import replace
from typing import Any

import torch

from tta4sr import storage
from tta4sr.backbones.interface import ONNX, Interface, Padding
from tta4sr.backbones.model import Model
from tta4sr.backbones.onnx_file import read_graph
from tta4sr.backbones.onnx_network import OnnxNetwork
from tta4sr.backbones.opaque import Network, Opaque
from tta4sr.errors import InputError
from tta4sr.importing.weights import as_model
from tta4sr.sequences import PAD

PAD_LINE, MASK_LINE = "[PAD]", "[MASK]"
_WINDOW = 50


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
    """The same, and knowing whether the model gives probabilities."""
    items, window = backbone.items, backbone.window
    histories = torch.randint(items, (3, window), generator=torch.Generator().manual_seed(0))
    # The first trial has only low numbers, so that too many lines do not fail inside the model.
    output = backbone.all_columns(histories * 0)
    if not int(backbone.numbers[items - 1]) < output.shape[1] <= lines:
        raise InputError(
            f"the model scores {output.shape[1]:,} columns and --item-ids has {lines:,} lines; "
            f"give a line for each column, with {PAD_LINE} and {MASK_LINE} for those tokens"
        )
    sums = output.sum(1)
    are_probabilities = bool((output >= 0).all() and (sums - 1).abs().max() < 0.01)
    interface = replace(backbone.interface, gives_probabilities=are_probabilities)
    histories[0, -1], histories[1, : window // 2], histories[2, :-1] = items - 1, PAD, PAD
    together = backbone.all_columns(histories).nan_to_num(0, 0, 0)
    alone = torch.cat([backbone.all_columns(row[None]) for row in histories]).nan_to_num(0, 0, 0)
    if not torch.allclose(together, alone, 1e-2, 1e-2 * float(together.abs().median())):
        raise InputError(
            "the model gives a history other scores when it is alone in the batch; export it in "
            "eval mode, without dropout, and with the batch as its first dimension"
        )
    return Opaque(backbone.network, interface, items).eval()
