"""`import`: converts a checkpoint, checks it against the dataset, and writes a MODEL folder. Also
opens a model by its folder or its published name."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from tta4sr import storage
from tta4sr.backbones.card import FORMAT, ONNX, ModelCard
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data import paper
from tta4sr.data.dataset import KEEPS_SEEN, Dataset, has_many_repeats
from tta4sr.errors import InputError
from tta4sr.importing.id_maps import SPECIAL_LINES, read_id_map
from tta4sr.ingest.dates import parse_date_flag
from tta4sr.options.inputs import ImportOptions
from tta4sr.workflows.console import say, warn
from tta4sr.workflows.datasets import open_dataset

if TYPE_CHECKING:
    from tta4sr.backbones.model import Model
    from tta4sr.importing.fit_checks import IdCheck

_AGREEMENT = 0.99  # the share of the original system's lists that must match
_SAY_IDS = "give --item-ids one id a line, with [PAD] at the padding's number"
_SAY_VARIANT = (
    "keep its args.txt beside it, or give --heads and --variant as it was trained (pre-norm with "
    "--norm_first, post-norm without, and query-norm or zeroed for code older than that flag)"
)


def open_model(given: str) -> ModelCard:
    location = storage.resolve_input(given)
    if not paper.is_weights(given) or storage.exists(storage.join(location, FORMAT.manifest)):
        return ModelCard.open(location)
    return released_model(given)


def released_model(name: str) -> ModelCard:
    """Dang et al.'s published weights of that name, downloaded and imported on first use."""

    def build(out: str) -> None:
        import_checkpoint(ImportOptions(checkpoint=name, dataset=paper.dataset_of(name), out=out))

    return ModelCard.open(paper.prepared_once(name, build))


def import_checkpoint(options: ImportOptions) -> dict[str, Any]:
    checkpoint, item_ids = options.checkpoint, options.item_ids
    out = storage.resolve_output(options.out)
    storage.check_destination(out, FORMAT, [checkpoint, item_ids, options.verify])
    until = parse_date_flag(options.trained_until, "--trained-until")
    id_file = _existing("--item-ids", item_ids) if item_ids else None
    verify = _existing("--verify", options.verify) if options.verify else None
    is_file = storage.exists(storage.resolve_input(checkpoint))
    is_named = paper.is_weights(checkpoint) and not is_file
    source = paper.fetch(checkpoint) if is_named else _existing("checkpoint", checkpoint)
    data = open_dataset(options.dataset)
    learned_from = _learned_from(data, until, options.targets_unseen)
    readings = read_id_map(id_file, data.item_ids) if id_file else {}

    models = _convert(options, source, readings, data, until, verify)
    (reading, model), *rivals = models.items()
    if options.is_onnx:
        say(f"{model.backbone.network} Its window is {model.backbone.window}.")
    _check_flags_apply(options, model)
    catalogue = model.catalogue
    training = data.training().translate(catalogue.numbers(data.items["item_id"]))
    catalogue.counts[:] = np.bincount(training.values, minlength=len(catalogue))
    trained_on = {
        "source": storage.name(source),
        "dataset": None,  # only `train` can vouch for what the weights have seen
        **learned_from,
        "keep_seen": not is_named and has_many_repeats(data),  # the paper excludes seen items
        "options": data.manifest["options"],
        "checks": _run_checks(model, data, training, verify, options.force),
    }
    if rivals:  # after the checks, since nothing fits clearly better where nothing fits
        either = f"with {reading}, or with {rivals[0][0]}"
        cause = f"the dataset does not show whether to read the model {either}"
        _refuse(cause, _SAY_IDS if readings else _SAY_VARIANT, options.force)
    if reading and len(readings) != 1:
        say(f"Read with {reading}.")
    data.check_unchanged()
    with storage.publishing(out, FORMAT) as staging:
        model.save(staging.folder, trained_on)
    if trained_on["keep_seen"]:
        say(KEEPS_SEEN)
    say(f"Imported {model.name} with {len(catalogue):,} items to {out}")
    return dict(ModelCard.open(out).manifest)


def _convert(
    options: ImportOptions,
    source: str,
    readings: dict[str, list[str]],
    data: Dataset,
    until: int | None,
    verify: str | None,
) -> dict[str, "Model"]:
    """The models that the checkpoint may be, the likeliest first, by how each reads it."""
    from tta4sr.importing import known_projects, own_models
    from tta4sr.importing.fit_checks import Chooser
    from tta4sr.importing.weights import read_weights

    choose, window = Chooser(data, verify), options.window
    if readings:
        name, config = options.backbone or ONNX, _constructor_arguments(options.argument)
        if options.backbone:
            loaded = own_models.load_class(read_weights(source), name, config)
        else:
            items = max(len(set(lines) - set(SPECIAL_LINES)) for lines in readings.values())
            loaded = own_models.load_graph(source, items, window)
        padded = options.padding or "left", window
        return choose(own_models.under_each_reading(name, config, loaded, readings, *padded, data))
    weights = read_weights(source)
    if description := known_projects.recbole_description(source):
        return {"": known_projects.from_recbole(weights, description)}
    item_ids = _ids_before(data, until)
    if known_projects.is_pmixer(weights):
        given = {"heads": options.heads, "window": window, "variant": options.variant}
        return known_projects.from_pmixer(weights, item_ids, source, given, choose)
    return {"": known_projects.from_numbered(weights, item_ids, options.heads or 2, window)}


def _check_flags_apply(options: ImportOptions, model: "Model") -> None:
    interface = getattr(model.backbone, "interface", None)
    actual = {name: model.config.get(name) for name in ("heads", "variant")}
    actual |= {"window": model.backbone.window, "padding": getattr(interface, "padding", None)}
    for name, value in actual.items():
        if (given := getattr(options, name)) not in (None, value):
            raise InputError(f"--{name} {given} does not apply to this checkpoint; leave it out")


def _learned_from(data: Dataset, until: int | None, targets_unseen: bool) -> dict[str, Any]:
    """What the user says that the model has seen, in the fields that `train` fills itself."""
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
    if not data.protocol.is_replay:
        return data.item_ids
    log, times = data.whole_log.items, data.whole_log.clock
    moment = max(until or 0, data.cutoffs["validation"])
    return [data.item_ids[item] for item in np.unique(log.values[times < moment])]


def _run_checks(
    model: "Model", data: Dataset, training: Sequences, verify: str | None, force: bool
) -> dict[str, Any]:
    """`training` is in the model's item numbers. Returns the findings, for the manifest."""
    from tta4sr.backbones.opaque import Opaque
    from tta4sr.importing.fit_checks import (
        InterfaceCheck,
        ReferenceLists,
        check_ids,
        differing_lines,
    )
    from tta4sr.inference.engine import Engine

    lists = ReferenceLists.read(verify, model.catalogue) if verify else None
    engine = Engine(model)
    numbers = model.catalogue.numbers(data.items["item_id"])
    shared = np.zeros(engine.items, dtype=bool)
    shared[numbers[numbers != PAD]] = True
    coverage = _coverage(model, data, numbers, force)
    differing = differing_lines(engine, lists) if lists else np.empty(0)
    is_verified = lists and len(differing) <= (1 - _AGREEMENT) * len(lists.lines)
    if isinstance(model.backbone, Opaque) and not is_verified:  # first, as it names the cause
        mistake = InterfaceCheck(model, model.backbone, training).find_mistake()
        if mistake:
            _refuse(*mistake, force)
    return {
        "coverage": coverage,
        "verified": _verify_lists(differing, len(lists.lines), force) if lists else None,
        "fit": _fit(check_ids(engine, training, shared), force),
    }


def _refuse(cause: str, remedy: str, force: bool) -> None:
    if not force:
        raise InputError(f"{cause}; {remedy}, or use --force")
    warn(f"{cause}; going on because of --force")


def _coverage(model: "Model", data: Dataset, numbers: np.ndarray, force: bool) -> dict[str, int]:
    shared, in_dataset, in_model = int((numbers != PAD).sum()), len(numbers), len(model.catalogue)
    if not shared:
        _refuse(
            f"the model and the dataset share no item id: the model has ids like "
            f"{model.catalogue.ids[0].as_py()[:40]!r}, the dataset like {data.item_ids[0][:40]!r}",
            "prepare a log with the model's ids",
            force,
        )
    say(
        f"The model knows {shared:,} of the dataset's {in_dataset:,} items, "
        f"and the dataset has {shared:,} of the model's {in_model:,}."
    )
    if shared < in_dataset:
        warn(
            f"{in_dataset - shared:,} of the dataset's items, such as "
            f"{data.item_ids[int(numbers.argmin())][:40]!r}, are unknown to the model; "
            "it skips them in histories, and cannot recommend them"
        )
    return {"shared": shared, "dataset_items": in_dataset, "model_items": in_model}


def _verify_lists(differing: np.ndarray, total: int, force: bool) -> dict[str, int]:
    matching = total - len(differing)
    finding = f"{matching:,} of {total:,} lists match the original system's"
    if matching < _AGREEMENT * total:
        _refuse(
            f"only {finding}, and line {differing[0]} is the first that differs",
            "check the order of the item ids, the window, the padding and the number of heads",
            force,
        )
    else:
        say(f"{finding}.")
    return {"matching": matching, "lists": total}


def _fit(fit: "IdCheck", force: bool) -> dict[str, Any]:
    finding = (
        f"on {fit.transitions:,} training transitions the next item outscores {fit.auc:.0%} "
        "of the others, where chance is 50%"
    )
    if fit.verdict == "near chance":
        _refuse(
            f"the weights do not fit this dataset: {finding}, so its item ids mean other items "
            "than the model's, or the model is untrained",
            "prepare the file that the model was trained on",
            force,
        )
    elif fit.verdict == "unclear":
        detail = f": {finding}" if fit.transitions else ""
        warn(f"the dataset is too small to show whether the weights fit it{detail}")
    else:
        say(f"The weights fit: {finding}.")
    return asdict(fit) | {"verdict": fit.verdict}
