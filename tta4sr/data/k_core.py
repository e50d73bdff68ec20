"""The k-core: the largest part of a log in which every user and every item has k events."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np
import polars as pl

from tta4sr.errors import InputError
from tta4sr.ingest.events import EventTable


def k_core(events: EventTable, min_count: int, location: str) -> EventTable:
    """Users and items are numbered again, without gaps."""
    table, dropped = _drop_rare(events.table, min_count)
    if table.is_empty():
        raise InputError(_why_empty(events.table, min_count, location))
    users, user_ids = _close_gaps(table["user"].to_numpy(), events.user_ids)
    items, item_ids = _close_gaps(table["item"].to_numpy(), events.item_ids)
    return replace(
        events,
        table=table.with_columns(user=users, item=items),
        user_ids=user_ids,
        item_ids=item_ids,
        dropped=events.dropped | dropped,
    )


def _drop_rare(table: pl.DataFrame, min_count: int) -> tuple[pl.DataFrame, dict[str, int]]:
    """Dropping a user can make an item rare, and the reverse, so go on until nothing changes."""
    codes = {role: table[role].to_numpy() for role in ("user", "item")}
    counts = {role: np.bincount(values) for role, values in codes.items()}
    kept = np.ones(len(table), bool)
    dropped = {"rare_user": 0, "rare_item": 0}
    is_settled = False
    while not is_settled:
        is_settled = True
        for role in codes:
            rare = (counts[role] > 0) & (counts[role] < min_count)
            if rare.any():
                is_settled = False
                rows = np.flatnonzero(rare[codes[role]] & kept)
                kept[rows] = False
                dropped[f"rare_{role}"] += len(rows)
                for side in codes:
                    np.subtract.at(counts[side], codes[side][rows], 1)
    return table.filter(kept), dropped


def _close_gaps(codes: np.ndarray, ids: pl.Series) -> tuple[np.ndarray, pl.Series]:
    present = np.bincount(codes, minlength=len(ids)) > 0
    return (np.cumsum(present, dtype=np.int32) - 1)[codes], ids.filter(present)


def _why_empty(table: pl.DataFrame, min_count: int, location: str) -> str:
    tried = range(1, min(min_count, len(table) + 1))
    largest = bisect_left(tried, True, key=lambda k: _drop_rare(table, k)[0].is_empty())
    core, _ = _drop_rare(table, largest)
    return (
        f"{location}: nothing is left when every user and item needs {min_count} events; "
        f"--min-count {largest} is the highest that leaves data ({core['user'].n_unique():,} "
        f"users, {core['item'].n_unique():,} items, {len(core):,} rows)"
    )
