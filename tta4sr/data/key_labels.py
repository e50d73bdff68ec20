"""Reads the output of `tta4sr keys`: which interactions of a history are key. Needs no torch."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import storage
from tta4sr.core.sequences import Sequences
from tta4sr.data.dataset import Dataset
from tta4sr.data.protocol import Requests, Split
from tta4sr.errors import InputError

LABELS, ANSWERS = "labels", "answers.parquet"
FORMAT = storage.Format(
    "keys", "keys.json", 1, "`tta4sr keys`", (f"{LABELS}/{storage.PARTS}", ANSWERS, storage.LOG)
)
# Positions count from 0 at the oldest event of the dataset's history.
LABELS_SCHEMA = pa.schema([("user_id", pa.string()), ("positions", pa.list_(pa.int32()))])


class KeyLabels(storage.Folder):
    format = FORMAT

    @property
    def users(self) -> int:
        """How many users have usable labels."""
        return self.manifest["counts"]["usable"]

    @property
    def summary(self) -> dict[str, Any]:
        """What a run records about the keys that it used."""
        return {name: self.manifest[name] for name in ("label", "fingerprint", "counts")}

    def check(self, dataset: Dataset, split: Split) -> None:
        remedy = "run `tta4sr keys` again"
        if self.manifest["dataset"]["fingerprint"] != dataset.fingerprint:
            raise InputError(
                f"the keys in {self.location} are for another dataset than {dataset.location}; "
                f"{remedy} with this --dataset"
            )
        if self.manifest["split"] != split:
            raise InputError(
                f"the keys in {self.location} are for {self.manifest['split']} histories; "
                f"{remedy} with --on {split}"
            )

    def attach(self, requests: Requests, start: int = 0, stop: int | None = None) -> Requests:
        """As `with_keys`, for requests of users start..stop."""
        tables = [
            storage.read_table(storage.join(self.location, LABELS, name))
            for name, (first, last) in self.manifest["parts"].items()
            if start < last and (stop is None or first < stop)
        ]
        self.check_unchanged()
        labels = pa.concat_tables(tables or [LABELS_SCHEMA.empty_table()])
        return with_keys(requests, labels, self.location)


def with_keys(requests: Requests, labels: pa.Table, source: str) -> Requests:
    """Keep the labelled requests, and flag their key events in the column "is_key"."""
    found = pc.index_in(requests.user_ids, labels["user_id"].combine_chunks())
    requests = requests.take(np.flatnonzero(found.is_valid().to_numpy(zero_copy_only=False)))
    positions = Sequences.from_arrow(labels["positions"].take(found.drop_null()))
    histories, owners = requests.histories, positions.owners
    if ((positions.values < 0) | (positions.values >= histories.lengths[owners])).any():
        raise InputError(f"{source} names a position outside a history; make it again")
    is_key = np.zeros(len(histories.values), dtype=bool)
    is_key[histories.offsets[owners] + positions.values] = True
    return replace(requests, histories=histories.with_columns(is_key=is_key))
