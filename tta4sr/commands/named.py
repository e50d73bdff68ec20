"""Opens a dataset or model given as a folder, or as the name of one of the paper's."""

import fcntl
from collections.abc import Callable
from pathlib import Path

from tta4sr import storage
from tta4sr.backbones.card import FORMAT as MODEL
from tta4sr.backbones.card import ModelCard
from tta4sr.data import paper
from tta4sr.data.dataset import FORMAT as DATASET
from tta4sr.data.dataset import Dataset
from tta4sr.data.options import DatasetOptions, LogOptions


def open_dataset(given: str) -> Dataset:
    location = storage.resolve_input(given)
    if not paper.is_dataset(given) or storage.exists(storage.join(location, DATASET.manifest)):
        return Dataset.open(location)

    def build(out: str) -> None:
        log = paper.fetch(given)
        from tta4sr.data.build import build_dataset

        build_dataset(log, out, LogOptions(format="sequences"), DatasetOptions(), name=given)

    return Dataset.open(_cached(given, build))


def open_model(given: str) -> ModelCard:
    location = storage.resolve_input(given)
    if not paper.is_weights(given) or storage.exists(storage.join(location, MODEL.manifest)):
        return ModelCard.open(location)
    return released_model(given)


def released_model(name: str) -> ModelCard:
    def build(out: str) -> None:
        from tta4sr.commands.import_model import import_model

        import_model(name, dataset=paper.dataset_of(name), out=out)

    return ModelCard.open(_cached(name, build))


def _cached(name: str, build: Callable[[str], None]) -> str:
    """Build once. Jobs that start together wait for the first one instead of failing."""
    folder = Path(paper.prepared(name))
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f".{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                build(str(folder))
    return str(folder)
