"""Prepares a dataset, and opens one by its folder or by the name that the paper gives it."""

import re
from dataclasses import replace
from typing import Any

from tta4sr import storage
from tta4sr.data import paper
from tta4sr.data.dataset import FORMAT, Dataset
from tta4sr.data.options import DatasetOptions
from tta4sr.ingest.finding import log_files
from tta4sr.ingest.options import LogOptions
from tta4sr.paper.reproduction.configs import TABLES
from tta4sr.workflows import console
from tta4sr.workflows.dataset_summary import show_summary

# What `prepare` and `reproduce` leave in a folder that is named after one of the paper's datasets.
_OUTPUTS = FORMAT.manifest, "figures", "models", *(f"{name}.md" for name in TABLES)


def prepare(log: str, out: str, reading: LogOptions, options: DatasetOptions) -> dict[str, Any]:
    out, location = storage.resolve_output(out), storage.resolve_input(log)
    name = re.sub(r"(?i)\.\w+(\.(gz|bz2|xz|zst|zip))?$", "", storage.name(location))
    if paper.is_dataset(log) and not _may_be_a_log(location):
        log, reading = paper.fetch(log), replace(reading, format="sequences")
    inputs = [file for given in (log, options.titles) if given for file in log_files(given, out)]
    storage.check_destination(out, FORMAT, inputs)

    from tta4sr.data.build import build_dataset

    manifest = build_dataset(log, out, reading, options, name)
    show_summary(manifest)
    console.say(f"Wrote {out}")
    return manifest


def _may_be_a_log(location: str) -> bool:
    is_output = any(storage.exists(storage.join(location, entry)) for entry in _OUTPUTS)
    return storage.exists(location) and not is_output


def open_dataset(given: str) -> Dataset:
    location = storage.resolve_input(given)
    if not paper.is_dataset(given) or storage.exists(storage.join(location, FORMAT.manifest)):
        return Dataset.open(location)

    def build(out: str) -> None:
        log = paper.fetch(given)
        from tta4sr.data.build import build_dataset

        build_dataset(log, out, LogOptions(format="sequences"), DatasetOptions(), name=given)

    return Dataset.open(paper.prepared_once(given, build))
