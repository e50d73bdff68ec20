"""`tta4sr import`: a checkpoint from another system becomes a MODEL."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from tta4sr import limits, storage
from tta4sr.backbones.card import FORMAT, Catalogue, ModelCard
from tta4sr.commands.arguments import DatasetArgument, Location, OneOrMore, command
from tta4sr.commands.console import say
from tta4sr.commands.log_arguments import Text, as_time
from tta4sr.commands.named import open_dataset
from tta4sr.data import paper
from tta4sr.errors import InputError


@command
def import_model(
    checkpoint: Annotated[
        Location, Field(description="A weights file, or one of the paper's, like sasrec-beauty.")
    ],
    *,
    dataset: DatasetArgument,
    out: Annotated[Location, Field(description="The MODEL folder to write.")],
    heads: Annotated[
        int | None, Field(ge=1, description="Attention heads of a SASRec .pt file.  [default: 2]")
    ] = None,
    window: Annotated[
        int | None,
        Field(
            ge=1,
            le=limits.HISTORY_LENGTH,
            description="The length that a GRU4Rec .pt file was padded to.  [default: 50]",
        ),
    ] = None,
    backbone: Annotated[
        str | None,
        Field(min_length=1, description="Your own subclass of tta4sr.Backbone, as module:Class."),
    ] = None,
    argument: Annotated[
        Sequence[str],
        OneOrMore,
        Field(description="NAME=VALUE for its constructor; VALUE is JSON or text. Repeatable."),
    ] = (),
    item_ids: Annotated[
        Location | None, Field(description="Its item ids, one a line, in its table's order.")
    ] = None,
    verify: Annotated[
        Location | None, Field(description="Top-k lists from the original system, as JSON Lines.")
    ] = None,
    trained_until: Annotated[
        Text, Field(description="The date at which the model's training data ends.")
    ] = None,
    force: Annotated[bool, Field(description="Import weights that fail the checks.")] = False,
) -> dict[str, Any]:
    """Turn a trained model's checkpoint into a MODEL folder."""
    if bool(backbone) != bool(item_ids) or (argument and not backbone):
        raise InputError("a model of your own needs both --backbone and --item-ids")
    config = _constructor_arguments(argument)
    out = storage.resolve_output(out)
    storage.check_destination(out, FORMAT)
    until = as_time(trained_until, "--trained-until")
    own_ids = _read_ids(_existing("--item-ids", item_ids)) if item_ids else []
    verify = _existing("--verify", verify) if verify else None
    is_named = paper.is_weights(checkpoint) and not storage.exists(
        storage.resolve_input(checkpoint)
    )
    source = paper.fetch(checkpoint) if is_named else _existing("checkpoint", checkpoint)
    data = open_dataset(dataset)

    from tta4sr.backbones.adapters import numbered, own, recbole
    from tta4sr.backbones.adapters.weights import read_weights
    from tta4sr.backbones.model import Model
    from tta4sr.commands.import_checks import run_checks

    weights = read_weights(source)
    if backbone:
        imported = own.convert(weights, backbone, config, own_ids)
    elif description := recbole.description_of(source):
        imported = recbole.convert(weights, description)
    else:
        imported = numbered.convert(weights, data.item_ids, heads or 2, window)
    actual = {"heads": imported.config.get("heads"), "window": imported.backbone.window}
    for name, given in {"heads": heads, "window": window}.items():
        if given not in (None, actual[name]):
            raise InputError(f"--{name} {given} does not apply to this checkpoint; leave it out")

    catalogue = Catalogue(pa.array(imported.item_ids), np.zeros(len(imported.item_ids), np.int64))
    training = data.training().translate(catalogue.numbers(data.items["item_id"]))
    catalogue.counts[:] = np.bincount(training.values, minlength=len(catalogue))
    model = Model(imported.name, imported.config, imported.backbone, catalogue)
    trained_on = {
        "source": storage.name(source),
        "dataset": None,  # only `train` can vouch for what the weights have seen
        "until": until,
        "options": data.manifest["options"],
        "checks": run_checks(model, data, training, verify, force),
    }
    with storage.publishing(out, FORMAT) as staging:
        model.save(staging.folder, trained_on)
    say(f"Imported {model.name} with {len(catalogue):,} items to {out}")
    return ModelCard.open(out).manifest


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


def _read_ids(location: str) -> list[str]:
    try:
        lines = [line.decode("utf-8-sig") for line in storage.read_bytes(location).splitlines()]
    except UnicodeDecodeError as error:
        raise InputError(f"{location} is not UTF-8 text; save it as UTF-8") from error
    if "" in lines or not lines:
        number = [*lines, ""].index("") + 1
        raise InputError(f"{location}, line {number} is empty; give one item id a line")
    return lines
