"""Reads a dataset folder: its manifest, items, training events and held-out requests."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.core.durations import TimeGrain
from tta4sr.core.ids import hash_ids
from tta4sr.core.kinds import kind_codes
from tta4sr.core.sequences import Log, Sequences
from tta4sr.data.log_profile import LogProfile
from tta4sr.data.protocol import PERIODS, Protocol, RequestIndex, Requests, Split, with_targets
from tta4sr.data.split import in_core
from tta4sr.errors import InputError
from tta4sr.ingest.options import Use

FORMAT = storage.Format(
    "dataset",
    "dataset.json",
    4,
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
        ("kinds", pa.list_(pa.int8())),  # positions in the manifest's `kinds`; null without those
        ("target", pa.list_(pa.bool_())),  # null if every event is one
    ]
)
ITEM_TABLE_SCHEMA = pa.schema(
    {
        "item_id": pa.string(),
        "title": pa.string(),
        "description": pa.large_string(),
        "categories": pa.list_(pa.string()),
    }
)
ITEMS_SCHEMA = ITEM_TABLE_SCHEMA.insert(0, pa.field("index", pa.int32()))
USERS_PER_ROW_GROUP = 2048
_STARTS = [f"{split}_start" for split in PERIODS]

Through = Literal["training", "validation"]  # the last period that a model may learn from
_NEXT_PERIOD: dict[Through, Split] = {"training": "validation", "validation": "test"}

MANY_REPEATS = 0.05  # of the targets
KEEPS_SEEN = "Users return to items here, so those of a history may be recommended again."
_MOST_CHECKED_FOR_REPEATS = 20_000  # requests


class ReplayFields(TypedDict):
    targets: dict[Split, int]
    without_history: dict[Split, int]  # further requests, which are left out
    confirm_from: int  # the time of the median validation request
    earlier_events: int  # before the validation period
    core: dict[str, int]  # the users, items and interactions that a model trains on


class KindFields(TypedDict):
    name: str
    rows: int  # in the log
    use: Use


class DatasetManifest(TypedDict):
    """dataset.json. Times are nanoseconds since 1970 UTC."""

    name: str
    users: int
    items: int
    interactions: int
    fingerprint: str
    options: dict[str, Any]  # `LogOptions`, `DatasetOptions`, and which of them were `detected`
    input: dict[Literal["rows", "users"], int]
    dropped: dict[str, int]  # rows, by cause
    period: dict[Literal["first", "last"], int] | None  # None if the log had no times
    cutoffs: dict[Split, int] | None  # None if the log is split by position
    cases: dict[Split, int]  # the number of requests
    kinds: list[KindFields]
    reloads: int  # the events that are no targets because they repeat the one before
    other_user: str | None  # a column that could have been the user too
    titles: int  # the items that have one
    descriptions: int
    categories: int
    tie_share: float | None
    ties_in_id_order: float | None
    log: dict[str, Any] | None  # a `LogProfile`
    replay: NotRequired[ReplayFields]


@dataclass(frozen=True)
class Dataset(storage.Folder):
    format = FORMAT
    manifest: DatasetManifest  # type: ignore[assignment]
    # Which of these user ids have their requests judged; by default all. The log stays whole.
    in_sample: Callable[[list[str]], np.ndarray] | None = None

    @property
    def users(self) -> int:
        return self.manifest["users"]

    @property
    def period(self) -> dict[Literal["first", "last"], int]:
        """Of a log with times."""
        assert self.manifest["period"]
        return self.manifest["period"]

    @property
    def cutoffs(self) -> dict[Split, int]:
        """Of a log that is split by time."""
        assert self.manifest["cutoffs"]
        return self.manifest["cutoffs"]

    @property
    def protocol(self) -> Protocol:
        replay = self.manifest.get("replay")
        return Protocol(True, replay["confirm_from"]) if replay else Protocol()

    @property
    def target_kinds(self) -> list[str]:
        return target_kinds(self.manifest["kinds"])

    @property
    def kinds(self) -> list[str]:
        """The names of those that its events have: the targets', and then the commonest."""
        used = [kind for kind in self.manifest["kinds"] if kind["use"] != "ignored"]
        used.sort(key=lambda kind: (kind["use"] != "target", -kind["rows"]))
        return [kind["name"] for kind in used]

    @property
    def marks_targets(self) -> bool:
        """Whether some events are no targets."""
        return bool(self.target_kinds or self.manifest["reloads"])

    def check_one_request_per_user(self, command: str) -> None:
        if self.protocol.is_replay:
            raise InputError(
                f"{command} needs one target per user; prepare with --split last or time"
            )

    @cached_property
    def items(self) -> pa.Table:
        """Row i has the id and the title of item i."""
        file = storage.join(self.location, "items.parquet")
        return storage.read_table(file, ["index", "item_id", "title"])

    def item_table(self) -> pa.Table:
        """The items that have a title, a description or categories. Version 3 had only titles."""
        stored = storage.read_table(storage.join(self.location, "items.parquet"))
        both = [ITEMS_SCHEMA.empty_table(), stored]
        table = pa.concat_tables(both, promote_options="default").select(ITEM_TABLE_SCHEMA.names)
        return table.filter(np.any([column.is_valid() for column in table.columns[1:]], axis=0))

    @cached_property
    def item_ids(self) -> list[str]:
        return self.items["item_id"].to_pylist()

    def read(self, columns: list[str], start: int = 0, stop: int | None = None) -> pa.Table:
        """Users start..stop, touching only the row groups that hold them."""
        return pa.concat_tables(self._row_groups(columns, start, stop))

    def _row_groups(self, columns: list[str], start: int, stop: int | None) -> Iterator[pa.Table]:
        stop, first = self.users if stop is None else stop, 0
        for location in storage.list_parts(storage.join(self.location, "sequences")):
            with storage.open_parquet(location) as file:
                for group in range(file.num_row_groups):
                    rows = file.metadata.row_group(group).num_rows
                    low, high = max(start - first, 0), min(stop - first, rows)
                    if low < high:
                        yield file.read_row_group(group, columns).slice(low, high - low)
                    first += rows
        if first != self.users:
            raise InputError(
                f"{self.location} holds {first:,} of its {self.users:,} users; prepare it again"
            )

    def training(self, through: Through = "training") -> Sequences:
        """Every user's training events. A user who came after a time cut-off has none.

        A replay's dataset holds the whole log, and these are its early k-core.
        """
        events = self._training_items(through)
        if not self.protocol.is_replay:
            return events
        kept, _ = in_core(events.owners, events.values, self.manifest["options"]["min_count"])
        core = events.where(kept)
        return core.take(np.flatnonzero(core.lengths))  # so that later users cannot shift a draw

    def training_log(self, through: Through = "training") -> Log:
        """Every event before the held-out ones, of the k-core or not."""
        user_ids = self.read(["user_id"])["user_id"].combine_chunks()
        times = self._training_part("times", through).values if self.manifest["period"] else None
        item_ids = self.items["item_id"].combine_chunks()
        items = self._training_items(through)
        if self.kinds:
            items = self._with_kinds(items, self._training_part("kinds", through))
        return Log(user_ids, item_ids, items, times)

    def _with_kinds(self, items: Sequences, numbers: Sequences) -> Sequences:
        codes = kind_codes(kind["name"] for kind in self.manifest["kinds"])
        return items.with_columns(kinds=codes[numbers.values])

    def _training_items(self, through: Through) -> Sequences:
        items = self._training_part("items", through)
        if not self.marks_targets:
            return items
        return with_targets(items, self._training_part("target", through).values)

    def _training_part(self, column: str, through: Through) -> Sequences:
        """One column at a time, which keeps the memory of a large log low."""
        end = f"{_NEXT_PERIOD[through]}_start"
        table = self.read([column, end])
        stops = table[end].to_numpy().astype(np.int64)
        return Sequences.from_arrow(table[column]).slices(np.arange(len(table)), 0, stops)

    def training_fingerprint(self, through: Through = "training") -> str:
        """The same for two datasets that differ only in what they hold out."""
        events = self.training(through)
        keys = hash_ids(self.item_ids)[events.values]
        return hashlib.sha256(keys.tobytes() + events.offsets.tobytes()).hexdigest()[:16]

    def training_end(self, through: Through = "training") -> int | None:
        """A time later than every training event, or None if the log had no times."""
        if cutoffs := self.manifest["cutoffs"]:
            return cutoffs[_NEXT_PERIOD[through]]
        if not self.manifest["period"]:
            return None
        return int(self._training_part("times", through).values.max()) + 1

    @cached_property
    def grain(self) -> TimeGrain:
        """Of a log with times. The test period has no say in it."""
        return TimeGrain.of(self._training_part("times", "validation").values)

    @cached_property
    def profile(self) -> LogProfile | None:
        """Of the whole log. An older dataset did not store it, and may not hold that log."""
        if stored := self.manifest["log"]:
            return LogProfile.from_json(stored)
        return LogProfile.of(self.whole_log) if self.protocol.is_replay else None

    @cached_property
    def whole_log(self) -> Log:
        return self._as_log(self.read(self._log_columns))

    @property
    def _log_columns(self) -> list[str]:
        names = ["user_id", "items", "times", *_STARTS]
        return names + ["target"] * self.marks_targets + ["kinds"] * bool(self.kinds)

    def _as_log(self, table: pa.Table) -> Log:
        items = Sequences.from_arrow(table["items"])
        if self.marks_targets:
            items = with_targets(items, Sequences.from_arrow(table["target"]).values)
        if self.kinds:
            items = self._with_kinds(items, Sequences.from_arrow(table["kinds"]))
        times = Sequences.from_arrow(table["times"]).values if self.manifest["period"] else None
        ids = self.items["item_id"].combine_chunks()
        return Log(table["user_id"].combine_chunks(), ids, items, times)

    def size(self, split: Split) -> int:
        """In the protocol's unit, which is also that of `start` and `stop` below."""
        if not self.protocol.is_replay:
            return self.users
        return len(self._all_requests[split]) if self.in_sample else self.manifest["cases"][split]

    def requests(self, split: Split, start: int = 0, stop: int | None = None) -> Requests:
        return self.locate(split, start, stop).load()

    def locate(self, split: Split, start: int = 0, stop: int | None = None) -> RequestIndex:
        """A range of users is read alone. A range of requests in time order needs all users."""
        if self.protocol.is_replay:
            return self._all_requests[split].take(slice(start, stop))
        table = self._read_sample(start, stop)
        return RequestIndex.of(self._as_log(table), _starts(table), split, self.protocol)

    @cached_property
    def _all_requests(self) -> dict[Split, RequestIndex]:
        table = self._read_sample() if self.in_sample else self.read(_STARTS)
        log = self._as_log(table) if self.in_sample else self.whole_log
        return {one: RequestIndex.of(log, _starts(table), one, self.protocol) for one in PERIODS}

    def _read_sample(self, start: int = 0, stop: int | None = None) -> pa.Table:
        groups = self._row_groups(self._log_columns, start, stop)
        if in_sample := self.in_sample:
            groups = (rows.filter(in_sample(rows["user_id"].to_pylist())) for rows in groups)
        return pa.concat_tables(groups)

    def searched_requests(self) -> int | None:
        """Where validation must stop for a choice that a sweep is yet to confirm on the later half.
        None if validation is not halved by time."""
        if (confirm_from := self.protocol.confirm_from) is None:
            return None
        if not (count := int(self.locate("validation").times.searchsorted(confirm_from))):
            raise InputError(
                f"half of the validation requests of {self.location} share its first time, so "
                "none is left to choose on; prepare it with an earlier --validation-from"
            )
        return count

    def target_times(self, split: Split) -> np.ndarray | None:
        """When each target happened, or None if the log had no times."""
        if not self.manifest["period"]:
            return None
        found = self.locate(split)
        return found.times.repeat(found.sizes)

    def tied_share(self, split: Split) -> float:
        """Of the requests that have the same time as their history's last event."""
        if self.manifest["cutoffs"] or not self.manifest["period"]:
            return 0.0
        found = self.locate(split)
        return float(np.mean(found.times == found.log.clock[found.firsts - 1]))


def target_kinds(kinds: list[KindFields]) -> list[str]:
    """Their names, if others stand in histories alone. Empty if every event is a target."""
    has_others = any(kind["use"] == "history" for kind in kinds)
    return sorted(kind["name"] for kind in kinds if has_others and kind["use"] == "target")


def _starts(table: pa.Table) -> dict[Split, np.ndarray]:
    return {split: table[f"{split}_start"].to_numpy() for split in PERIODS}


def has_many_repeats(data: Dataset) -> bool:
    """Whether so many validation targets are in their own history that seen items should be
    candidates. A later half, on which a sweep confirms its choice, is not read."""
    count, stop = data.manifest["cases"]["validation"], None
    if not (data.manifest["options"]["keep_repeats"] and count):
        return False
    if data.protocol.confirm_from is not None:
        stop = min((count + 1) // 2, _MOST_CHECKED_FOR_REPEATS)
    return bool(data.requests("validation", 0, stop).repeats().mean() >= MANY_REPEATS)
