"""Builds a dataset folder from a log: orders the events, keeps the k-core, and splits it."""

import hashlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from tta4sr import limits, storage
from tta4sr.data import dataset
from tta4sr.data.k_core import check_not_empty, in_core
from tta4sr.data.log_profile import Log, LogProfile
from tta4sr.data.options import DatasetOptions
from tta4sr.data.split import SplitPoints, describe_replay, split_events
from tta4sr.errors import InputError
from tta4sr.ingest.events import EventTable, close_gaps, read_events, refuse_after_fork
from tta4sr.ingest.finding import find_files
from tta4sr.ingest.id_checks import plainly_spelled
from tta4sr.ingest.options import LogOptions
from tta4sr.ingest.ordering import in_order, tie_statistics
from tta4sr.ingest.readers import open_file


def build_dataset(
    log: str, out: str, reading: LogOptions, options: DatasetOptions, name: str
) -> dict[str, Any]:
    """Write the dataset and return its manifest. A failure leaves `out` as it was."""
    refuse_after_fork()
    titles = _read_titles(options.titles, reading)
    events = read_events(log, reading)
    detected = [name for name in ("format", "time") if getattr(reading, name) in (None, "auto")]
    options = _with_split(options, events.has_times, log)
    if is_replay := options.split == "replay":
        reading = replace(events.options, keep_repeats=True, merge_duplicates=True)
        events = replace(events, options=reading)
    given = {
        "rows": len(events.table) + sum(events.dropped.values()),
        "users": len(events.user_ids),
    }
    events = in_order(events)
    profile = LogProfile.of(_as_log(events))
    # Under replay the core decides only what the model learns, so every event stays.
    events = _reduced(events, 1 if is_replay else options.min_count, log)
    if len(events.item_ids) > limits.CATALOGUE_SIZE:
        raise InputError(
            f"{log} has {len(events.item_ids):,} items and the limit is "
            f"{limits.CATALOGUE_SIZE:,}; {'use --since' if is_replay else 'raise --min-count'}"
        )
    split = split_events(events, options)
    items = events.item_ids.to_frame("item_id").with_row_index()
    items = items.join(titles, "item_id", "left", maintain_order="left")
    times = events.table.get_column("time", default=None)
    manifest: dict[str, Any] = {
        "name": name,
        "users": len(events.user_ids),
        "items": len(items),
        "interactions": len(events.table),
        "fingerprint": _fingerprint(events, split),
        "options": asdict(events.options) | asdict(options) | {"detected": detected},
        "input": given,
        "dropped": {cause: rows for cause, rows in events.dropped.items() if rows},
        "period": None if times is None else {"first": times.min(), "last": times.max()},
        "cutoffs": split.cutoffs,
        "cases": split.cases,
        "titles": items["title"].count(),
        **tie_statistics(events),
        "log": profile.to_json(),
    }
    del manifest["options"]["drop_user_hashes"]  # a policy's form of `drop_user`
    if is_replay:
        manifest |= describe_replay(events, split, options.min_count, log)
        identity = [manifest["fingerprint"], split.cutoffs, options.min_count]
        manifest["fingerprint"] = storage.digest(identity)
    with storage.publishing(out, dataset.FORMAT) as staging:
        sequences = storage.join(staging.folder, "sequences", "part-00000.parquet")
        storage.write_table(sequences, _sequences_table(events, split), dataset.USERS_PER_ROW_GROUP)
        catalogue = items.to_arrow().cast(dataset.ITEMS_SCHEMA)
        storage.write_table(storage.join(staging.folder, "items.parquet"), catalogue)
        storage.write_manifest(staging.folder, dataset.FORMAT, manifest)
    return dataset.Dataset.open(out).manifest


def _with_split(options: DatasetOptions, has_times: bool, log: str) -> DatasetOptions:
    if has_times:
        return replace(options, split=options.split or "replay")
    if options.split not in (None, "last"):
        raise InputError(f"{log} has no times; use --split last, or a log with a time column")
    if (options.validation_from, options.test_from) != (None, None):
        raise InputError(f"{log} has no times; leave out --validation-from and --test-from")
    return replace(options, split="last")


def _as_log(events: EventTable) -> Log:
    times = events.table["time"].to_numpy() if events.has_times else None
    users, items = (events.table[name].to_numpy() for name in ("user", "item"))
    return Log(users, items, times, events.item_ids.to_arrow().cast(pa.string()))


def _reduced(events: EventTable, min_count: int, log: str) -> EventTable:
    """To the k-core, with users and items numbered again without gaps."""
    codes = events.table["user"].to_numpy(), events.table["item"].to_numpy()
    kept, dropped = in_core(*codes, min_count)
    check_not_empty(kept, *codes, min_count, log)
    users, user_ids = close_gaps(codes[0][kept], events.user_ids)
    items, item_ids = close_gaps(codes[1][kept], events.item_ids)
    table = events.table.filter(kept).with_columns(user=users, item=items)
    return EventTable(table, user_ids, item_ids, events.options, events.dropped | dropped)


def _read_titles(location: str | None, reading: LogOptions) -> pl.DataFrame:
    batches = [pl.DataFrame(schema={"item": pl.String, "title": pl.String})]
    for path in find_files(location) if location else ():
        try:
            opened = open_file(path, "auto", {"item": None, "title": None}, reading.encoding)
        except InputError:  # try the name that the log's item column has
            wanted = {"item": reading.item, "title": None}
            opened = open_file(path, "auto", wanted, reading.encoding)
        batches += [batch.select("item", "title") for batch in opened.batches]
    titles = pl.concat(batches).filter(pl.col("title") != "")
    titles = titles.select("title", item_id=plainly_spelled(titles["item"]))
    return titles.unique("item_id", keep="first")


def _sequences_table(events: EventTable, split: SplitPoints) -> pa.Table:
    offsets = np.concatenate([[0], np.cumsum(split.lengths)])

    def lists(column: str) -> pa.Array:
        if column not in events.table.columns:
            return pa.nulls(len(split.lengths))
        return pa.ListArray.from_arrays(offsets, events.table[column].to_numpy())

    user_ids = events.user_ids.to_arrow()
    columns = [user_ids, lists("item"), lists("time"), split.validation_start, split.test_start]
    return pa.table(columns, dataset.SEQUENCES_SCHEMA.names).cast(dataset.SEQUENCES_SCHEMA)


def _fingerprint(events: EventTable, split: SplitPoints) -> str:
    """Covers ids, order, times and split; not titles, options, or the log's file format."""
    content = hashlib.sha256()
    for ids in (events.user_ids, events.item_ids):
        content.update(ids.str.len_bytes().to_numpy().astype("<i8").data)
        content.update(ids.str.join().item().encode())
    numbers = [events.table[name].to_numpy() for name in events.table.columns if name != "user"]
    for array in (split.lengths, split.validation_start, split.test_start, *numbers):
        content.update(np.ascontiguousarray(array, "<i8").data)
    return content.hexdigest()[:16]
