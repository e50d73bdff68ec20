"""Imports a user's own model, a class or an ONNX graph, and tries it out so that mistakes show at
once. In each function, line i of `lines` names the model's number i."""

import re
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor

from tta4sr import limits, storage
from tta4sr.backbones.base import Backbone, ScoresOnly
from tta4sr.backbones.card import Interface, Padding
from tta4sr.backbones.model import Model, build
from tta4sr.backbones.onnx_network import (
    OnnxNetwork,
    graphs_before_ranking,
    has_top_k,
    read_graph,
    renumbers_its_ranking,
)
from tta4sr.backbones.opaque import Network, Opaque, TorchNetwork
from tta4sr.core import plugins
from tta4sr.core.sequences import PAD
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError, warn
from tta4sr.importing.fit_checks import InterfaceCheck
from tta4sr.importing.id_maps import MASK_LINE, PAD_LINE, SPECIAL_LINES
from tta4sr.importing.weights import Weights, as_model, fill, unwrapped

_WINDOW = 50
_NO_ITEM = re.compile(r"PAD|(?i:[<\[_]+(pad|padding|mask)[>\]_]+|item[ _]?ids?)")


def under_each_reading(
    name: str,
    config: dict[str, Any],
    loaded: Backbone | Network,
    readings: dict[str, list[str]],
    padding: Padding,
    window: int | None,
    data: Dataset,
) -> dict[str, Model]:
    """The model under those readings of its id map that pass the trial."""
    models, errors, passed, events = {}, [], set(), cache(data.training)
    for described, lines in readings.items():
        # Two readings may differ only in a padding token that the model has no use for.
        numbered = [(n, line) for n, line in enumerate(lines) if line not in SPECIAL_LINES]
        items = tuple(numbered if isinstance(loaded, Network) else (line for _, line in numbered))
        if items in passed:
            continue
        try:
            model = convert(name, config, loaded, lines, padding, window)
        except InputError as error:
            errors.append(error)
            continue
        if isinstance(model.backbone, Opaque):
            training = events().translate(model.catalogue.numbers(data.items["item_id"]))
            model = InterfaceCheck(model, model.backbone, training).with_fitting_mask()
        models[described] = model
        passed.add(items)
    if not models:
        raise errors[0]
    return models


def load_class(weights: Weights, path: str, config: dict[str, Any]) -> Backbone | Network:
    if path.startswith("__main__"):
        raise InputError(f"other processes cannot import {path}; move the class into a module")
    with plugins.as_input_error(f"{path} failed to build from the arguments {config}:"):
        module = build(path, config)
    fill(module, unwrapped(weights, module.state_dict()))
    return TorchNetwork(cast(Any, module)) if isinstance(module, ScoresOnly) else module


def load_graph(location: str, items: int, window: int | None) -> OnnxNetwork:
    """The whole graph if it scores that many items, or else its part before a final top-k."""
    with storage.local_copy(location) as path:
        graph = read_graph(path, location, with_external_weights=True)
    if not (parts := graphs_before_ranking(graph)) and not has_top_k(graph):
        return OnnxNetwork(graph.SerializeToString())
    tried, errors = [], []
    for part in graph, *parts:
        try:
            network = OnnxNetwork(part.SerializeToString())
            columns = _scored_columns(network, window)
        except InputError as error:
            errors.append(error)
            continue
        if columns >= items:
            if part is not graph and renumbers_its_ranking(graph):
                raise InputError(
                    f"{location} ends in a top-k whose items it renumbers; export the model with a "
                    "score for every item in the order of --item-ids, and no top-k"
                )
            return network
        tried.append((columns, not has_top_k(part), network))
    if not tried:
        raise errors[-1]
    _, is_whole, network = max(tried, key=lambda one: one[:2])
    if not is_whole:
        raise InputError(
            f"{location} ends in a top-k that does not come straight from the scores of all "
            f"{items:,} items; export the model with a score for every item, and no top-k"
        )
    return network  # the item ids are at fault, and the trial says how


def _scored_columns(network: Network, window: int | None) -> int:
    """0 if it gives its scores in sorted order, since the columns are then no items."""
    histories = torch.ones(network.batch or 1, network.width or window or _WINDOW, dtype=torch.long)
    # What a mask marks is not known yet, and the wrong guess may give NaN.
    for marks in False, True:
        scores = network(histories, histories > 0, marks)
        if scores.ndim < 2:
            return 0
        steps = scores.diff()
        if (steps < 0).any() != (steps > 0).any():
            return 0
    return scores.shape[-1]


def convert(
    name: str,
    config: dict[str, Any],
    loaded: Backbone | Network,
    lines: list[str],
    padding: Padding,
    window: int | None,
) -> Model:
    """`padding` and `window` apply only to a Network."""
    item_ids = [line for line in lines if line not in SPECIAL_LINES]
    if isinstance(loaded, Backbone):
        with plugins.as_input_error(f"{name} failed on a trial batch:"), torch.inference_mode():
            _try_stages(loaded, len(item_ids))
        return as_model(name, config, loaded, item_ids)
    backbone = Opaque(loaded, _interface(loaded, lines, item_ids, padding, window), len(item_ids))
    return as_model(name, config, _tried_out(backbone.eval(), len(lines)), item_ids)


def _interface(
    network: Network, lines: list[str], item_ids: list[str], padding: Padding, window: int | None
) -> Interface:
    pads, masks, unused = ([n for n, line in enumerate(lines) if line == x] for x in SPECIAL_LINES)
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
    return Interface(window, padding, pads + unused, masks[0] if masks else None)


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


def _try_stages(backbone: Backbone, items: int) -> None:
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
        if not _are_equal(flat, embedded.flatten(0, 1)):
            raise InputError("embed() must depend on the item alone; add positions in encode()")
        _expect("mask_embedding()", backbone.mask_embedding(), width)
        together = backbone.encode(embedded.clone())
        _expect("encode()", together, 3, hidden)
        if not _are_equal(together, torch.cat([backbone.encode(row[None]) for row in embedded])):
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


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-3 * first.abs().max())
