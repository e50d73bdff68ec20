"""Reads a current log as one ordered history per user, with no k-core filter and no split.

It is read as the judged log was, unless a flag or the file says otherwise.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tta4sr.core.sequences import Log, Sequences
from tta4sr.errors import InputError
from tta4sr.ingest.columns import listing, named
from tta4sr.ingest.events import close_gaps, open_log, read_events
from tta4sr.ingest.finding import find_files
from tta4sr.ingest.kinds import Kind
from tta4sr.ingest.options import LogOptions
from tta4sr.ingest.ordering import in_order

_PLAIN_NAMES = {"user": "user_id", "item": "item_id", "time": "timestamp", "rating": "rating"}


@dataclass(frozen=True)
class Histories(Log):
    low_rated: pa.Array | None  # under --min-rating, the ids that it dropped from each history
    kind_numbers: np.ndarray | None = None  # of each event, as positions in `kinds`
    kinds: tuple[Kind, ...] = ()

    def table(self, start: int, stop: int) -> pa.Table:
        """Users start..stop in the log's own ids, which take more memory than positions do."""
        some = self.items.take(np.arange(start, stop))
        columns = {
            "user_id": self.user_ids[start:stop],
            "items": pa.ListArray.from_arrays(some.offsets, self.item_ids.take(some.values)),
        }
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
    return Histories(
        events.user_ids.gather(users).to_arrow().cast(pa.string()),
        item_ids.to_arrow().cast(pa.string()),
        Sequences.from_lengths(items, lengths[users]),
        events.table["time"].to_numpy() if events.has_times else None,
        low_rated,
        events.table["kind"].to_numpy() if events.kinds else None,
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
