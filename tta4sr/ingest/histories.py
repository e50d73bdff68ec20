"""Reads a current log as one ordered history per user, with no k-core filter and no split.

It is read as the judged log was, unless a flag or the file says otherwise.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tta4sr.core.sequences import Log, Sequences
from tta4sr.errors import InputError
from tta4sr.ingest import columns
from tta4sr.ingest.events import close_gaps, read_events
from tta4sr.ingest.finding import find_files
from tta4sr.ingest.kinds import Kind
from tta4sr.ingest.options import LogOptions
from tta4sr.ingest.ordering import in_order
from tta4sr.ingest.readers import open_file

_ROLES = "user", "item", "time", "rating"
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
    """`given` holds the flags that the user typed. They win, and their dropped users are added."""
    file = find_files(location)[0]
    if stored.min_rating is not None and "min_rating" not in given:
        unrated = _in_own_layout(file, given, replace(stored, min_rating=None))
        rated = _in_own_layout(file, given, stored)
        if "rating" not in (_columns(file, rated) or ()) and _columns(file, unrated) is not None:
            if force:
                return unrated
            raise InputError(
                f"the policy was judged on events rated {stored.min_rating:g} or more, and "
                f"{location} has no ratings; name their column with --rating, or use --force if "
                "it holds only such events"
            )
    return _in_own_layout(file, given, stored)


def _in_own_layout(file: str, given: dict[str, Any], stored: LogOptions) -> LogOptions:
    options = replace(stored, **given)
    as_found = replace(stored, format="auto", user=None, item=None, time=None, rating=None)
    as_found = replace(as_found, **given)
    if options == as_found:
        return options
    had_header = not _is_position(stored.user)
    if had_header and _columns(file, options) is not None:
        return options
    # The same events may come in another layout, such as a data frame after a CSV file.
    found = _columns(file, as_found)
    if found is None:
        return options
    if not had_header:
        return options if _is_position(found.get("user")) else as_found
    fits = (
        role in given or _may_replace(role, getattr(stored, role), found[role])
        for role in found.keys() & _ROLES
    )
    return as_found if all(fits) else options


def _is_position(name: str | None) -> bool:
    """Without a header, a column has a number, or in a file of sequences nothing."""
    return name is None or name.isdecimal()


def _may_replace(role: str, old: str | None, new: str) -> bool:
    """A column that the user had to name is never swapped for one that we guess."""
    if old is None or new in (old, _PLAIN_NAMES[role]):
        return True
    return bool(columns.named([old], role)) and "session" not in new.casefold()


def _columns(file: str, options: LogOptions) -> dict[str, str] | None:
    """Role -> the column that these options would read, or None if they do not fit the file."""
    wanted: columns.Wanted = {"user": options.user, "item": options.item}
    if options.format != "pairs":
        wanted["time"] = options.time
    if options.min_rating is not None:
        wanted["rating"] = options.rating
    try:
        return open_file(file, options.format, wanted, options.encoding).columns
    except InputError:
        return None
