"""Puts each user's events in order, and drops repeats."""

import zlib
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from tta4sr import limits
from tta4sr.errors import InputError
from tta4sr.ingest.events import EventTable
from tta4sr.ingest.files import quoted

_ROWS_PER_PIECE = 100_000  # sorts and hash tables of this size stay in the processor's cache


def in_order(events: EventTable) -> EventTable:
    """Sort by user, time and tie-break. A repeated (user, item) keeps its first event."""
    options = events.options
    users = events.table["user"].to_numpy()
    # Sorting (user, row) packed into one int64 is a stable sort by user, and faster than argsort.
    rows = users.astype(np.int64) << 32 | np.arange(len(users))
    rows.sort()
    table = events.table.rechunk()[rows.astype(np.uint32)]
    users = table["user"].to_numpy()
    edges = np.unique(np.searchsorted(users, users[::_ROWS_PER_PIECE]))
    if options.ties == "shuffle":
        user_keys, item_keys = _checksums(events.user_ids) << 32, _checksums(events.item_ids)
    last_keys = ["item", "kind"] if events.kinds else ["item"]
    are_merged = events.has_times and (options.merge_duplicates or not options.keep_repeats)
    pieces = []
    for start, stop in pairwise([*edges.tolist(), len(table)]):
        piece = table[start:stop]
        if options.ties == "shuffle":
            # A hash of the event breaks ties, so the order of the log's rows does not matter.
            pair = user_keys[piece["user"].to_numpy()] | item_keys[piece["item"].to_numpy()]
            time = piece["time"].to_numpy().view(np.uint64)
            tie_break = _mix(_mix(_mix(pair) ^ time) + np.uint64(options.seed))
            piece = piece.sort(
                "user", "time", pl.lit(pl.Series("tie_break", tie_break)), *last_keys
            )
        elif events.has_times:
            piece = piece.sort("user", "time", maintain_order=True)
        if events.kinds and are_merged:  # targets have the lowest numbers, so a target survives
            piece = piece.with_columns(pl.col("kind").min().over("user", "item", "time"))
        if not options.keep_repeats:
            pairs = pl.col("user").cast(pl.Int64) * 2**32 + pl.col("item")
            piece = piece.filter(pairs.is_first_distinct())
        elif are_merged:
            piece = piece.unique(keep="first", maintain_order=True)
        pieces.append(piece)
    ordered = pl.concat(pieces, rechunk=True)
    _check_lengths(ordered["user"].to_numpy(), events.user_ids)
    dropped = {"duplicate" if options.keep_repeats else "repeat": len(table) - len(ordered)}
    return replace(events, table=ordered, dropped=events.dropped | dropped)


def _checksums(ids: pl.Series) -> np.ndarray:
    """Polars' own hash may change between its versions, and a dataset's order must not."""
    return np.fromiter(map(zlib.crc32, ids.cast(pl.Binary)), np.uint64, len(ids))


def _mix(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: every bit of the result depends on every bit of the word."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)


def _check_lengths(users: np.ndarray, user_ids: pl.Series) -> None:
    lengths = np.bincount(users)
    if lengths.max() > limits.HISTORY_LENGTH:
        raise InputError(
            f"user {quoted(user_ids[int(lengths.argmax())])} has {lengths.max():,} events and the "
            f"limit is {limits.HISTORY_LENGTH:,}; use --drop-user, or shorten the log with --since"
        )


def tie_statistics(events: EventTable) -> dict[str, float | None]:
    """How many neighbouring events share a time, and how far their order follows the item id."""
    if not events.has_times:
        return {"tie_share": None, "ties_in_id_order": None}
    users, items, times = (events.table[name].to_numpy() for name in ("user", "item", "time"))
    neighbours = users[1:] == users[:-1]
    tied = neighbours & (times[1:] == times[:-1])
    share = float(tied.sum() / max(neighbours.sum(), 1))
    tied &= items[1:] != items[:-1]
    following = None
    if events.options.ties == "file" and tied.sum() >= 20:  # fewer can line up by chance
        before, after = items[:-1][tied], items[1:][tied]
        as_text = events.item_ids.rank("ordinal").to_numpy()
        rising = np.array([np.mean(before < after), np.mean(as_text[before] < as_text[after])])
        following = float(np.maximum(rising, 1 - rising).max())
    return {"tie_share": share, "ties_in_id_order": following}
