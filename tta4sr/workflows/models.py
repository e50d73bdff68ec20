"""Imports a checkpoint as a model, and opens a model by its folder or its published name."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tta4sr import storage
from tta4sr.backbones.card import FORMAT, ModelCard
from tta4sr.backbones.interface import Padding
from tta4sr.data import paper
from tta4sr.data.dataset import Dataset
from tta4sr.data.repeats import KEEPS_SEEN, has_many_repeats
from tta4sr.errors import InputError
from tta4sr.ingest.dates import parse_date_flag
from tta4sr.ingest.id_lists import read_table_ids
from tta4sr.workflows.console import say
from tta4sr.workflows.datasets import open_dataset


def import_model(
    checkpoint: str,
    dataset: str,
    out: str,
    heads: int | None = None,
    window: int | None = None,
    backbone: str | None = None,
    argument: Sequence[str] = (),
    item_ids: str | None = None,
    verify: str | None = None,
    trained_until: str | None = None,
    targets_unseen: bool = False,
    force: bool = False,
    padding: Padding | None = None,
) -> dict[str, Any]:
    is_onnx = checkpoint.lower().endswith(".onnx")
    if is_onnx and (backbone or argument or not item_ids):
        raise InputError("an ONNX model needs --item-ids, and takes no --backbone or --argument")
    if not is_onnx and (bool(backbone) != bool(item_ids) or (argument and not backbone)):
        raise InputError("a model of your own needs both --backbone and --item-ids")
    config = _constructor_arguments(argument)
    out = storage.resolve_output(out)
    storage.check_destination(out, FORMAT, [checkpoint, item_ids, verify])
    until = parse_date_flag(trained_until, "--trained-until")
    own_ids = read_table_ids(_existing("--item-ids", item_ids)) if item_ids else []
    verify = _existing("--verify", verify) if verify else None
    is_file = storage.exists(storage.resolve_input(checkpoint))
    is_named = paper.is_weights(checkpoint) and not is_file
    source = paper.fetch(checkpoint) if is_named else _existing("checkpoint", checkpoint)
    data = open_dataset(dataset)
    learned_from = _learned_from(data, until, targets_unseen)

    from tta4sr.importing import numbered, opaque, own_backbone, recbole
    from tta4sr.importing.interface_check import InterfaceCheck
    from tta4sr.importing.weights import read_weights
    from tta4sr.workflows.import_checks import run_checks

    padded = padding or "left", window
    if is_onnx:
        model = opaque.from_onnx(source, own_ids, *padded)
        say(f"{model.backbone.network} Its window is {model.backbone.window}.")
    elif backbone:
        model = own_backbone.convert(read_weights(source), backbone, config, own_ids, *padded)
    elif description := recbole.description_of(source):
        model = recbole.convert(read_weights(source), description)
    else:
        model = numbered.convert(read_weights(source), _ids_before(data, until), heads or 2, window)
    actual = {"heads": model.config.get("heads"), "window": model.backbone.window}
    actual["padding"] = padding if isinstance(model.backbone, opaque.Opaque) else None
    for name, given in {"heads": heads, "window": window, "padding": padding}.items():
        if given not in (None, actual[name]):
            raise InputError(f"--{name} {given} does not apply to this checkpoint; leave it out")

    catalogue = model.catalogue
    training = data.training().translate(catalogue.numbers(data.items["item_id"]))
    catalogue.counts[:] = np.bincount(training.values, minlength=len(catalogue))
    if isinstance(model.backbone, opaque.Opaque):
        model = InterfaceCheck(model, model.backbone, training).with_fitting_mask()
    trained_on = {
        "source": storage.name(source),
        "dataset": None,  # only `train` can vouch for what the weights have seen
        **learned_from,
        "keep_seen": not is_named and has_many_repeats(data),  # the paper excludes seen items
        "options": data.manifest["options"],
        "checks": run_checks(model, data, training, verify, force),
    }
    data.check_unchanged()
    with storage.publishing(out, FORMAT) as staging:
        model.save(staging.folder, trained_on)
    if trained_on["keep_seen"]:
        say(KEEPS_SEEN)
    say(f"Imported {model.name} with {len(catalogue):,} items to {out}")
    return ModelCard.open(out).manifest


def open_model(given: str) -> ModelCard:
    location = storage.resolve_input(given)
    if not paper.is_weights(given) or storage.exists(storage.join(location, FORMAT.manifest)):
        return ModelCard.open(location)
    return released_model(given)


def released_model(name: str) -> ModelCard:
    """Dang et al.'s published weights of that name, downloaded and imported on first use."""
    build = partial(import_model, name, paper.dataset_of(name))
    return ModelCard.open(paper.prepared_once(name, build))


def _learned_from(data: Dataset, until: int | None, targets_unseen: bool) -> dict[str, Any]:
    """What the user says that the model has seen, in the fields that `train` fills itself."""
    if targets_unseen and until is not None:
        raise InputError("give --trained-until or --targets-unseen, but not both")
    if targets_unseen:
        return {"training_rows": data.training_fingerprint(), "until": data.training_end()}
    if until is None and data.manifest["period"]:
        raise InputError(
            f"a model that trained on the events that {data.location} holds out would be judged "
            "on its memory; give --trained-until DATE, or --targets-unseen if it saw none of them"
        )
    return {"until": until}


def _existing(what: str, given: str) -> str:
    location = storage.resolve_input(given)
    if not storage.exists(location):
        raise InputError(f"{what} {location} does not exist")
    return location


def _constructor_arguments(pairs: Sequence[str]) -> dict[str, Any]:
    config = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (equals and name.isidentifier()) or name in config:
            raise InputError(f"--argument {pair[:40]!r} must be NAME=VALUE, with each NAME once")
        try:
            config[name] = json.loads(text, parse_constant=str)
        except ValueError:
            config[name] = text
    return config


def _ids_before(data: Dataset, until: int | None) -> list[str]:
    """A replay dataset also holds items that appeared after the model was trained."""
    if not data.is_replay:
        return data.item_ids
    _, log, times = data.whole_log
    moment = max(until or 0, data.manifest["cutoffs"]["validation"])
    return [data.item_ids[item] for item in np.unique(log.values[times < moment])]
