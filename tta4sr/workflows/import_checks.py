"""The checks that `tta4sr import` runs before it writes anything, and what it says about them."""

from dataclasses import asdict
from typing import Any

import numpy as np

from tta4sr.backbones.model import Model
from tta4sr.backbones.opaque import Opaque
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError
from tta4sr.importing.id_check import check_ids
from tta4sr.importing.interface_check import InterfaceCheck
from tta4sr.importing.reference_lists import ReferenceLists, differing_lines
from tta4sr.inference.engine import Engine
from tta4sr.workflows.console import say, warn

_AGREEMENT = 0.99  # the share of the original system's lists that must match


def run_checks(
    model: Model, data: Dataset, training: Sequences, verify: str | None, force: bool
) -> dict[str, Any]:
    """`training` is in the model's item numbers. Returns the findings, for the manifest."""
    lists = ReferenceLists.read(verify, model.catalogue) if verify else None
    engine = Engine(model)
    numbers = model.catalogue.numbers(data.items["item_id"])
    shared = np.zeros(engine.items, dtype=bool)
    shared[numbers[numbers != PAD]] = True
    coverage = _coverage(model, data, numbers, force)
    differing = differing_lines(engine, lists) if lists else np.empty(0)
    is_verified = lists and len(differing) <= (1 - _AGREEMENT) * len(lists.lines)
    if isinstance(model.backbone, Opaque) and not is_verified:  # first, as it names the cause
        _check_interface(InterfaceCheck(model, model.backbone, training), force)
    return {
        "coverage": coverage,
        "verified": _verify_lists(differing, len(lists.lines), force) if lists else None,
        "fit": _fit(engine, training, shared, force),
    }


def _refuse(cause: str, remedy: str, force: bool) -> None:
    if not force:
        raise InputError(f"{cause}; {remedy}, or use --force")
    warn(f"{cause}; going on because of --force")


def _coverage(model: Model, data: Dataset, numbers: np.ndarray, force: bool) -> dict[str, int]:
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


def _check_interface(check: InterfaceCheck, force: bool) -> None:
    if mistake := check.find_mistake():
        _refuse(*mistake, force)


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


def _fit(engine: Engine, training: Sequences, shared: np.ndarray, force: bool) -> dict[str, Any]:
    fit = check_ids(engine, training, shared)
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
