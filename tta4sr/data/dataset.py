"""Reads a dataset folder (items, training events, held-out cases) with only PyArrow and NumPy."""

import hashlib
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.core.hashing import hash_ids
from tta4sr.core.sequences import Sequences
from tta4sr.data.cases import Cases
from tta4sr.data.k_core import in_core
from tta4sr.data.log_profile import Log, LogProfile
from tta4sr.data.requests import PERIODS, RequestList, Split, find_requests
from tta4sr.data.time_grain import TimeGrain
from tta4sr.errors import InputError

FORMAT = storage.Format(
    "dataset",
    "dataset.json",
    3,
    "`tta4sr prepare`",
    (f"sequences/{storage.PARTS}", "items.parquet"),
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

Through = Literal["training", "validation"]  # the last period that a model may learn from


class Dataset(storage.Folder):
    format = FORMAT

    @property
    def users(self) -> int:
        return self.manifest["users"]

    @property
    def is_replay(self) -> bool:
        return "replay" in self.manifest

    def refuse_replay(self, what: str) -> None:
        if self.is_replay:
            raise InputError(f"{what} needs one target per user; prepare with --split last or time")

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
        for location in storage.list_parts(storage.join(self.location, "sequences")):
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

    def training(self, through: Through = "training") -> Sequences:
        """Every user's training events. A user who came after a time cut-off has none.

        Under replay the dataset holds the whole log, and these are the k-core of its early part.
        """
        events = self._training_part("items", through)
        if not self.is_replay:
            return events
        kept, _ = in_core(events.owners, events.values, self.manifest["options"]["min_count"])
        core = events.where(kept)
        return core.take(np.flatnonzero(core.lengths))  # so that later users cannot shift a draw

    def _training_part(self, column: str, through: Through = "training") -> Sequences:
        end = "validation_start" if through == "training" else "test_start"
        table = self.read([column, end])
        stops = table[end].to_numpy().astype(np.int64)
        return Sequences.from_arrow(table[column]).slices(np.arange(len(table)), 0, stops)

    def training_fingerprint(self, through: Through = "training") -> str:
        """The same for two datasets that differ only in what they hold out."""
        events = self.training(through)
        keys = hash_ids(self.item_ids)[events.values]
        return hashlib.sha256(keys.tobytes() + events.offsets.tobytes()).hexdigest()[:16]

    def training_times(self, through: Through = "training") -> np.ndarray | None:
        """When each event before the held-out ones happened, or None if the log had no times."""
        return self._training_part("times", through).values if self.manifest["period"] else None

    def training_end(self, through: Through = "training") -> int | None:
        """A time later than every training event, or None if the log had no times."""
        if cutoffs := self.manifest["cutoffs"]:
            return cutoffs["validation" if through == "training" else "test"]
        return None if (times := self.training_times(through)) is None else int(times.max()) + 1

    @cached_property
    def grain(self) -> TimeGrain:
        """Of a log with times. The test period has no say in it."""
        return TimeGrain.of(self._training_part("times", "validation").values)

    @cached_property
    def profile(self) -> LogProfile | None:
        """Of the whole log. Before version 3 it was not stored, and only a replay kept that log."""
        if "log" in self.manifest:
            return LogProfile.from_json(self.manifest["log"])
        if not self.is_replay:
            return None
        _, items, times = self.whole_log
        ids = self.items["item_id"].combine_chunks()
        return LogProfile.of(Log(items.owners, items.values, times, ids))

    @cached_property
    def whole_log(self) -> tuple[pa.Array, Sequences, np.ndarray]:
        """User ids, each one's items, and every event's time. A replay needs them all at once."""
        table = self.read(["user_id", "items", "times"])
        items, times = (Sequences.from_arrow(table[name]) for name in ("items", "times"))
        return table["user_id"].combine_chunks(), items, times.values

    @cached_property
    def requests(self) -> dict[Split, RequestList]:
        _, items, times = self.whole_log
        cutoffs = self.manifest["cutoffs"]
        return {name: find_requests(items.owners, times, cutoffs, name) for name in PERIODS}

    def searched_requests(self) -> int:
        """How many validation requests come before the median one. Choices are made on those."""
        times = self.requests["validation"].times
        if not (count := int(times.searchsorted(self.manifest["replay"]["confirm_from"]))):
            raise InputError(
                f"half of the validation requests of {self.location} share its first time, so "
                "none is left to choose on; prepare it with an earlier --validation-from"
            )
        return count

    def rows_to_shard(self, split: Split) -> int:
        """What `start` and `stop` count in `cases`: users, or under replay requests."""
        return self.manifest["cases"][split] if self.is_replay else self.users

    def validation_users(self) -> tuple[list[str], np.ndarray | None]:
        """The ids and times of `cases("validation")`, without putting any history together."""
        if self.is_replay:
            requests = self.requests["validation"]
            return self.whole_log[0].take(requests.users).to_pylist(), requests.times
        table = self.read(["user_id", "validation_start", "test_start"])
        rows, _ = _targets(table, "validation", None)
        return table["user_id"].take(rows).to_pylist(), None

    def cases(self, split: Split, start: int = 0, stop: int | None = None) -> Cases:
        if self.is_replay:
            return self._replayed(self.requests[split], slice(start, stop))
        table = self.read(["user_id", "items", "validation_start", "test_start"], start, stop)
        events = Sequences.from_arrow(table["items"])
        rows, positions = _targets(table, split, events.lengths)
        return Cases(
            table["user_id"].combine_chunks().take(rows),
            events.slices(rows, 0, positions),
            events.values[events.offsets[rows] + positions],
        )

    def _replayed(self, requests: RequestList, rows: slice) -> Cases:
        user_ids, items, _ = self.whole_log
        users, sizes = requests.users[rows], requests.sizes[rows]
        earlier = requests.firsts[rows] - items.offsets[users]
        histories = items.slices(users, 0, earlier)
        targets = items.slices(users, earlier, earlier + sizes)
        return Cases(user_ids.take(users), histories, targets.values, sizes, requests.times[rows])

    def target_times(self, split: Split) -> np.ndarray | None:
        """When each target of `cases(split)` happened, or None if the log had no times."""
        if self.is_replay:
            return self.requests[split].times.repeat(self.requests[split].sizes)
        return self._times_near_targets(split, 0) if self.manifest["period"] else None

    def tied_share(self, split: Split) -> float:
        """Of the targets that have the same time as their history's last event."""
        if self.manifest["cutoffs"] or not self.manifest["period"]:
            return 0.0
        own, before = (self._times_near_targets(split, step) for step in (0, -1))
        return float(np.mean(own == before))

    def _times_near_targets(self, split: Split, step: int) -> np.ndarray:
        table = self.read(["times", "validation_start", "test_start"])
        times = Sequences.from_arrow(table["times"])
        rows, positions = _targets(table, split, times.lengths)
        return times.values[times.offsets[rows] + positions + step]


def _targets(
    table: pa.Table, split: Split, lengths: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the users with a history and a target, and the position of each target."""
    starts = table[f"{split}_start"].to_numpy().astype(np.int64)
    stops = lengths if split == "test" else table["test_start"].to_numpy()
    rows = np.flatnonzero((starts > 0) & (starts < stops))
    return rows, starts[rows]
