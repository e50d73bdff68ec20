"""Builds a dataset folder from a log: orders the events, keeps the k-core, and splits it.
Also reads and merges tables of items."""

import hashlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from tta4sr import limits, storage
from tta4sr.core.durations import SECOND
from tta4sr.core.sequences import Log, Sequences
from tta4sr.data import dataset
from tta4sr.data.log_profile import LogProfile
from tta4sr.data.protocol import RequestIndex, is_target, with_targets
from tta4sr.data.split import DatasetOptions, HeldOut, check_not_empty, in_core, split_log
from tta4sr.errors import InputError
from tta4sr.ingest.dates import RECENT
from tta4sr.ingest.events import EventTable, close_gaps, read_events, refuse_after_fork
from tta4sr.ingest.files import quoted
from tta4sr.ingest.histories import in_order, tie_statistics
from tta4sr.ingest.items import read_items
from tta4sr.ingest.options import LogOptions

_RELOAD_WITHIN = 5 * 60 * SECOND


def build_dataset(
    log: str, out: str, reading: LogOptions, options: DatasetOptions, name: str
) -> dict[str, Any]:
    """Write the dataset and return its manifest. A failure leaves `out` as it was."""
    refuse_after_fork()
    events = read_events(log, reading)
    item_tables = [read_item_table(options.titles, events.options)] if options.titles else []
    detected = [name for name in ("format", "time") if getattr(reading, name) in (None, "auto")]
    if reading.kind is None and not events.kinds:  # a later log may have some
        detected.append("kind")
    options = _with_split(options, events.has_times, log)
    is_replay, kinds = options.protocol.is_replay, _kinds(events)
    # A policy names every ignored kind, so that it does not depend on a later release's defaults.
    ignored = tuple(sorted(kind["name"] for kind in kinds if kind["use"] == "ignored"))
    reading = replace(events.options, ignore_kind=ignored)
    # Dropping repeats would let the view of an item swallow its purchase.
    if is_replay or dataset.target_kinds(kinds):
        reading = replace(reading, keep_repeats=True, merge_duplicates=True)
    events = replace(events, options=reading)
    given = {
        "rows": len(events.table) + sum(events.dropped.values()),
        "users": len(events.user_ids),
    }
    events = in_order(events)
    profile = LogProfile.of(_as_log(events), (kind.name for kind in events.kinds))
    if events.has_times and reading.keep_repeats and not options.keep_reloads:
        # Now, since the core drops the events in between.
        events = replace(events, table=with_reloads(events.table))
    # Under replay the core decides only what the model learns, so every event stays.
    events = _reduced(events, 1 if is_replay else options.min_count, log)
    if len(events.item_ids) > limits.CATALOGUE_SIZE:
        raise InputError(
            f"{log} has {len(events.item_ids):,} items and the limit is "
            f"{limits.CATALOGUE_SIZE:,}; {'use --since' if is_replay else 'raise --min-count'}"
        )
    by_user, reloads = _marked(events)
    split = split_log(by_user, events.table["user"].to_numpy(), options)
    items = events.item_ids.to_frame("item_id").with_row_index()
    items = items.join(
        pl.DataFrame(merged_items(item_tables)), "item_id", "left", maintain_order="left"
    )
    times = events.table.get_column("time", default=None)
    manifest: dict[str, Any] = {
        "name": name,
        "users": len(events.user_ids),
        "items": len(items),
        "interactions": len(events.table),
        "fingerprint": _fingerprint(events, by_user.items, split),
        "options": asdict(events.options) | asdict(options) | {"detected": detected},
        "input": given,
        "dropped": {cause: rows for cause, rows in events.dropped.items() if rows},
        "period": None if times is None else {"first": times.min(), "last": times.max()},
        "cutoffs": split.cutoffs,
        "cases": {period: len(found) for period, found in split.requests.items()},
        "kinds": kinds,
        "reloads": reloads,
        "other_user": events.other_user,
        "titles": items["title"].count(),
        "descriptions": items["description"].count(),
        "categories": items["categories"].count(),
        **tie_statistics(events),
        "log": profile.to_json(),
    }
    del manifest["options"]["drop_user_hashes"]  # a policy's form of `drop_user`
    if is_replay:
        manifest["replay"] = _describe_replay(events, split, options.min_count, log)
        identity = [manifest["fingerprint"], split.cutoffs, options.min_count]
        manifest["fingerprint"] = storage.digest(identity)
    with storage.publishing(out, dataset.FORMAT) as staging:
        sequences = storage.join(staging.folder, "sequences", "part-00000.parquet")
        table = _sequences_table(by_user, events.table.get_column("kind", default=None), split)
        storage.write_table(sequences, table, dataset.USERS_PER_ROW_GROUP)
        catalogue = items.to_arrow().cast(dataset.ITEMS_SCHEMA)
        storage.write_table(storage.join(staging.folder, "items.parquet"), catalogue)
        storage.write_manifest(staging.folder, dataset.FORMAT, manifest)
    return storage.read_manifest(out, dataset.FORMAT)


def _with_split(options: DatasetOptions, has_times: bool, log: str) -> DatasetOptions:
    if has_times:
        return replace(options, split=options.split or "replay")
    if options.split not in (None, "last"):
        raise InputError(f"{log} has no times; use --split last, or a log with a time column")
    if (options.validation_from, options.test_from) != (None, None):
        raise InputError(f"{log} has no times; leave out --validation-from and --test-from")
    return replace(options, split="last")


def _kinds(events: EventTable) -> list[dataset.KindFields]:
    return [{"name": kind.name, "rows": kind.rows, "use": kind.use} for kind in events.kinds]


def _as_log(events: EventTable) -> Log:
    times = events.table["time"].to_numpy() if events.has_times else None
    users, items = (events.table[name].to_numpy() for name in ("user", "item"))
    offsets = np.concatenate([[0], np.bincount(users, minlength=len(events.user_ids)).cumsum()])
    item_ids = events.item_ids.to_arrow().cast(pa.string())
    return Log(events.user_ids.to_arrow(), item_ids, Sequences(items, offsets), times)


def with_reloads(table: pl.DataFrame) -> pl.DataFrame:
    """Adds the column `is_reload`: the event repeats its user's previous item and kind within
    minutes. Naming that item would be easy, and of no use to anyone."""
    same = pl.col([name for name in ("user", "item", "kind") if name in table])
    user, time = pl.col("user"), pl.col("time")
    # A basket has no order, and so no previous item.
    is_first = ((user != user.shift()) | (time != time.shift())).fill_null(True)
    are_alone = is_first & is_first.shift(1) & is_first.shift(-1, fill_value=True)
    is_soon = time.diff() <= _RELOAD_WITHIN
    is_dated = time >= RECENT[0] * SECOND  # a counter has no minutes
    is_reload = pl.all_horizontal(same == same.shift(), are_alone, is_soon, is_dated)
    return table.with_columns(is_reload=is_reload.fill_null(False))


def _marked(events: EventTable) -> tuple[Log, int]:
    """The log with its targets marked, and how many reloads are none."""
    log, table = _as_log(events), events.table
    marks, reloads = np.ones(len(table), bool), 0
    if events.kinds:
        marks = np.array([kind.use == "target" for kind in events.kinds])[table["kind"].to_numpy()]
    if "is_reload" in table:
        found = marks & table["is_reload"].to_numpy()
        marks, reloads = marks & ~found, int(found.sum())
    if reloads or dataset.target_kinds(_kinds(events)):
        log = replace(log, items=with_targets(log.items, marks))
    return log, reloads


def _reduced(events: EventTable, min_count: int, log: str) -> EventTable:
    """To the k-core, with users and items numbered again without gaps."""
    codes = events.table["user"].to_numpy(), events.table["item"].to_numpy()
    kept, dropped = in_core(*codes, min_count)
    check_not_empty(kept, *codes, min_count, log)
    users, user_ids = close_gaps(codes[0][kept], events.user_ids)
    items, item_ids = close_gaps(codes[1][kept], events.item_ids)
    table = events.table.filter(kept).with_columns(user=users, item=items)
    dropped = events.dropped | dropped
    return replace(events, table=table, user_ids=user_ids, item_ids=item_ids, dropped=dropped)


def read_item_table(location: str, reading: LogOptions) -> pa.Table:
    """It may name its item column as the log does. A column's number holds for the log alone."""
    item = None if (reading.item or "").isdecimal() else reading.item
    items = read_items(location, reading.encoding, item).rename({"item": "item_id"})
    return items[dataset.ITEM_TABLE_SCHEMA.names].to_arrow().cast(dataset.ITEM_TABLE_SCHEMA)


def merged_items(tables: list[pa.Table]) -> pa.Table:
    """One row per item. A later table wins, except where it has no value."""
    rows = pl.DataFrame(pa.concat_tables([dataset.ITEM_TABLE_SCHEMA.empty_table(), *tables]))
    merged = rows.group_by("item_id").agg(pl.all().drop_nulls().last()).sort("item_id")
    return merged.to_arrow().cast(dataset.ITEM_TABLE_SCHEMA)


def _describe_replay(
    events: EventTable, split: HeldOut, min_count: int, log: str
) -> dataset.ReplayFields:
    assert split.cutoffs
    for found in split.requests.values():
        _check_histories(found)
    users, items, times = (events.table[name].to_numpy() for name in ("user", "item", "time"))
    if not (early := times < split.cutoffs["validation"]).any():
        raise InputError(f"{log} has no event before the validation period; move --validation-from")
    users, items = users[early], items[early]
    kept, _ = in_core(users, items, min_count)
    check_not_empty(kept, users, items, min_count, f"{log}, before the validation period")
    validation = split.requests["validation"]
    return {
        "targets": {period: int(found.sizes.sum()) for period, found in split.requests.items()},
        "without_history": {period: one.without_history for period, one in split.requests.items()},
        "confirm_from": int(validation.times[len(validation) // 2]),
        "earlier_events": len(users),
        "core": {
            "users": len(np.unique(users[kept])),
            "items": len(np.unique(items[kept])),
            "interactions": int(kept.sum()),
        },
    }


def _check_histories(requests: RequestIndex) -> None:
    """Each request holds a copy of its history, so a shared id or a bot could fill the memory."""
    held = np.bincount(requests.users, requests.ends)
    if held.max() > limits.REPLAYED_HISTORY:
        raise InputError(
            f"the requests of user {quoted(requests.log.user_ids[held.argmax()].as_py())} have "
            f"{held.max():,.0f} events in their histories and the limit is "
            f"{limits.REPLAYED_HISTORY:,}; remove that user, or shorten the log with --since"
        )


def _sequences_table(log: Log, kinds: pl.Series | None, split: HeldOut) -> pa.Table:
    def by_user(values: np.ndarray | None) -> pa.Array:
        offsets = log.items.offsets
        return (
            pa.nulls(len(log.items))
            if values is None
            else pa.ListArray.from_arrays(offsets, values)
        )

    columns = [log.user_ids, by_user(log.items.values), by_user(log.times), *split.starts.values()]
    columns.append(by_user(None if kinds is None else kinds.to_numpy()))
    columns.append(by_user(log.items.columns.get("target")))
    return pa.table(columns, dataset.SEQUENCES_SCHEMA.names).cast(dataset.SEQUENCES_SCHEMA)


def _fingerprint(events: EventTable, by_user: Sequences, split: HeldOut) -> str:
    """Covers ids, order, times, split and targets; not titles, kinds' names or options.

    Stored models and runs name their dataset by it, so the formula must never change.
    """
    content = hashlib.sha256()
    for ids in (events.user_ids, events.item_ids):
        content.update(ids.str.len_bytes().to_numpy().astype("<i8").data)
        content.update(ids.str.join().item().encode())
    numbers = [events.table[name].to_numpy() for name in ("item", "time") if name in events.table]
    if not is_target(by_user).all():
        numbers.append(is_target(by_user))
    for array in (by_user.lengths, split.starts["validation"], split.starts["test"], *numbers):
        content.update(np.ascontiguousarray(array, "<i8").data)
    return content.hexdigest()[:16]
