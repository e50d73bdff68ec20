"""Puts each user's events in order. Also reads a current log as histories, with no k-core filter
and no split, and as the judged log was read, unless a flag or the file says otherwise.
"""

import zlib
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import limits
from tta4sr.core.kinds import kind_codes
from tta4sr.core.sequences import Context, Log, Sequences
from tta4sr.errors import InputError
from tta4sr.ingest.columns import listing, named
from tta4sr.ingest.events import EventTable, close_gaps, open_log, read_events
from tta4sr.ingest.files import find_files, quoted
from tta4sr.ingest.kinds import Kind
from tta4sr.ingest.options import LogOptions

_ROWS_PER_PIECE = 100_000  # sorts and hash tables of this size stay in the processor's cache
_PLAIN_NAMES = {"user": "user_id", "item": "item_id", "time": "timestamp", "rating": "rating"}


def in_order(events: EventTable) -> EventTable:
    """Sort by user, time and tie-break. A repeated (user, item) keeps its first event."""
    options = events.options
    users = events.table["user"].to_numpy()
    # Sorting (user, row) packed into one int64 is a stable sort by user, and faster than argsort.
    rows = users.astype(np.int64) << 32 | np.arange(len(users))
    rows.sort()
    edges = np.unique(rows.searchsorted(rows[::_ROWS_PER_PIECE] >> 32 << 32))  # between users
    table, rows = events.table.rechunk(), rows.astype(np.uint32)
    if options.ties == "shuffle":
        user_keys, item_keys = _checksums(events.user_ids) << 32, _checksums(events.item_ids)
    last_keys = ["item", "kind"] if events.kinds else ["item"]
    are_merged = events.has_times and (options.merge_duplicates or not options.keep_repeats)
    pieces = []
    for start, stop in pairwise([*edges.tolist(), len(table)]):
        piece = table[rows[start:stop]]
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


@dataclass(frozen=True)
class Histories(Log):
    low_rated: pa.Array | None  # each user's items that a dislike or --min-rating dropped
    kinds: tuple[Kind, ...] = ()

    def table(self, start: int, stop: int, context: Container[Context] = ()) -> pa.Table:
        """Users start..stop in the log's own ids, which take more memory than positions do."""
        some = self.items.take(np.arange(start, stop))
        columns = {
            "user_id": self.user_ids[start:stop],
            "items": pa.ListArray.from_arrays(some.offsets, self.item_ids.take(some.values)),
        }
        if "times" in context and self.times is not None:
            times = self.times[self.items.offsets[start] : self.items.offsets[stop]]
            columns["times"] = pa.ListArray.from_arrays(some.offsets, times.view("M8[ns]"))
        if "kinds" in context and self.kinds:
            names = pa.array([kind.name for kind in self.kinds])
            numbers = pc.index_in(some.columns["kinds"], pa.array(kind_codes(names.to_pylist())))
            columns["kinds"] = pa.ListArray.from_arrays(some.offsets, names.take(numbers))
        if self.low_rated is not None:
            columns["low_rated"] = self.low_rated[start:stop]
        return pa.table(columns)


def read_histories(location: str, options: LogOptions, as_spelled: bool = False) -> Histories:
    events = in_order(read_events(location, options, as_spelled, may_lack_kinds=True))
    lengths = np.bincount(events.table["user"].to_numpy())
    users, low_rated = np.flatnonzero(lengths), None
    if events.low_rated is not None:
        rows = events.low_rated.filter(np.isin(events.low_rated["user"], users)).sort("user")
        offsets = np.append(rows["user"].to_numpy().searchsorted(users), len(rows))
        low_rated = pa.ListArray.from_arrays(
            offsets, events.item_ids.gather(rows["item"]).to_arrow()
        )
    items, item_ids = close_gaps(events.table["item"].to_numpy(), events.item_ids)
    by_user = Sequences.from_lengths(items, lengths[users])
    if events.kinds:
        codes = kind_codes(kind.name for kind in events.kinds)
        by_user = by_user.with_columns(kinds=codes[events.table["kind"].to_numpy()])
    return Histories(
        events.user_ids.gather(users).to_arrow().cast(pa.string()),
        item_ids.to_arrow().cast(pa.string()),
        by_user,
        events.table["time"].to_numpy() if events.has_times else None,
        low_rated,
        events.kinds,
    )


def with_stored(
    location: str, given: dict[str, Any], stored: LogOptions, force: bool
) -> LogOptions:
    """`given` holds the flags that the user typed, which win over the `stored` ones."""
    file, options = find_files(location)[0], replace(stored, **given)

    def found(**changes: Any) -> dict[str, str]:
        """Role -> the column that would be read, with no ratings or kinds unless `changes` ask."""
        with suppress(InputError):
            plain = replace(options, min_rating=None, kind="none")
            return open_log(file, replace(plain, **changes)).columns.names
        return {}

    def may_replace(role: str, new: str) -> bool:
        """A column that the user had to name is never swapped for one that we guess."""
        if _is_position(old := getattr(options, role)) or new in (old, _PLAIN_NAMES.get(role)):
            return True
        return bool(named([old], role)) and not named([new], "session")

    # The same events may come in another layout, such as a data frame after a CSV file.
    usual: dict[str, Any] = {"format": "auto", "user": None, "item": None, "time": None}
    usual |= {role: None for role in ("rating", "kind") if _is_position(getattr(options, role))}
    usual = {name: value for name, value in usual.items() if name not in given}
    if _is_position(stored.user) or not found():
        guess = found(**usual)
        fits = (may_replace(role, guess[role]) for role in guess.keys() & usual.keys())
        if not _is_position(guess.get("user")) and all(fits):
            options = replace(options, **usual)
    for role, off, loss in (
        ("rating", {"min_rating": None}, f"on events rated {stored.min_rating or 0:g} or more"),
        ("kind", {"kind": "none"}, f"without {listing(options.ignore_kind)}"),
    ):
        on: dict[str, Any] = {name: getattr(options, name) for name in off}
        if on == off or given.keys() & {role, *off} or role in found(**on) or not found():
            continue
        if (new := found(**on | {role: None}).get(role)) and may_replace(role, new):
            options = replace(options, **dict[str, Any]({role: None}))
        elif force or (role == "kind" and not options.ignore_kind):
            options = replace(options, **dict[str, Any](off))
        else:
            raise InputError(
                f"the policy was judged {loss}, and {location} has no {role}s; name their column "
                f"with --{role}, or use --force if it holds only such events"
            )
    return options


def _is_position(name: str | None) -> bool:
    """Without a header, a column has a number, or in a file of sequences nothing."""
    return name is None or name.isdecimal()
