"""Reads a dataset folder (items, training events, held-out cases) with only PyArrow and NumPy."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.hashing import hash_ids
from tta4sr.sequences import Sequences

FORMAT = storage.Format(
    "dataset", "dataset.json", 1, "`tta4sr prepare`", ("sequences", "items.parquet")
)
SEQUENCES_SCHEMA = pa.schema(
    [
        ("user_id", pa.string()),
        ("items", pa.list_(pa.int32())),
        ("times", pa.list_(pa.int64())),  # nanoseconds since 1970 UTC; null if the log had none
        ("validation_start", pa.int32()),
        ("test_start", pa.int32()),
    ]
)
ITEMS_SCHEMA = pa.schema([("index", pa.int32()), ("item_id", pa.string()), ("title", pa.string())])
USERS_PER_ROW_GROUP = 2048

Split = Literal["validation", "test"]


@dataclass(frozen=True)
class Cases:
    """The users who have both a history and a target in one split."""

    user_ids: pa.Array
    histories: Sequences
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.user_ids.take(rows), self.histories.take(rows), self.targets[rows])


class Dataset(storage.Folder):
    format = FORMAT

    @property
    def users(self) -> int:
        return self.manifest["users"]

    @cached_property
    def items(self) -> pa.Table:
        """Row i has the id and the title of item i."""
        return storage.read_table(storage.join(self.location, "items.parquet"))

    @cached_property
    def item_ids(self) -> list[str]:
        return self.items["item_id"].to_pylist()

    def read(self, columns: list[str], start: int = 0, stop: int | None = None) -> pa.Table:
        """Users start..stop, touching only the row groups that hold them."""
        stop = self.users if stop is None else stop
        pieces, first = [], 0
        for location in storage.list_files(storage.join(self.location, "sequences"), ".parquet"):
            with storage.open_parquet(location) as file:
                for group in range(file.num_row_groups):
                    rows = file.metadata.row_group(group).num_rows
                    low, high = max(start - first, 0), min(stop - first, rows)
                    if low < high:
                        pieces.append(file.read_row_group(group, columns).slice(low, high - low))
                    first += rows
        if first != self.users:
            raise InputError(
                f"{self.location} holds {first:,} of its {self.users:,} users; prepare it again"
            )
        return pa.concat_tables(pieces)

    def training(self) -> Sequences:
        """Every user's training events. A user who came after a time cut-off has none."""
        return self._training_part("items")

    def _training_part(self, column: str) -> Sequences:
        table = self.read([column, "validation_start"])
        stops = table["validation_start"].to_numpy().astype(np.int64)
        return Sequences.from_arrow(table[column]).slices(np.arange(len(table)), 0, stops)

    def training_fingerprint(self) -> str:
        """The same for two datasets that differ only in what they hold out."""
        events = self.training()
        keys = hash_ids(self.item_ids)[events.values]
        return hashlib.sha256(keys.tobytes() + events.offsets.tobytes()).hexdigest()[:16]

    def training_times(self) -> np.ndarray | None:
        """When each event of `training()` happened, or None if the log had no times."""
        return self._training_part("times").values if self.manifest["period"] else None

    def training_end(self) -> int | None:
        """A time later than every training event, or None if the log had no times."""
        if cutoffs := self.manifest["cutoffs"]:
            return cutoffs["validation"]
        return None if (times := self.training_times()) is None else int(times.max()) + 1

    def validation_users(self) -> list[str]:
        """The ids in `cases("validation")`, without reading any history."""
        table = self.read(["user_id", "validation_start", "test_start"])
        rows, _ = _targets(table, "validation", None)
        return table["user_id"].take(rows).to_pylist()

    def cases(self, split: Split, start: int = 0, stop: int | None = None) -> Cases:
        table = self.read(["user_id", "items", "validation_start", "test_start"], start, stop)
        events = Sequences.from_arrow(table["items"])
        rows, positions = _targets(table, split, events.lengths)
        return Cases(
            table["user_id"].combine_chunks().take(rows),
            events.slices(rows, 0, positions),
            events.values[events.offsets[rows] + positions],
        )

    def target_times(self, split: Split) -> np.ndarray | None:
        """When each target of `cases(split)` happened, or None if the log had no times."""
        table = self.read(["times", "validation_start", "test_start"])
        if table["times"].null_count:
            return None
        times = Sequences.from_arrow(table["times"])
        rows, positions = _targets(table, split, times.lengths)
        return times.values[times.offsets[rows] + positions]


def _targets(
    table: pa.Table, split: Split, lengths: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the users with a history and a target, and the position of each target."""
    starts = table[f"{split}_start"].to_numpy().astype(np.int64)
    stops = lengths if split == "test" else table["test_start"].to_numpy()
    rows = np.flatnonzero((starts > 0) & (starts < stops))
    return rows, starts[rows]
