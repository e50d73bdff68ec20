"""Reads a current log as an earlier one was read, unless a flag or the file says otherwise."""

from dataclasses import replace
from typing import Any

from tta4sr.errors import InputError
from tta4sr.ingest import columns
from tta4sr.ingest.finding import find_files
from tta4sr.ingest.options import LogOptions
from tta4sr.ingest.readers import open_file

_ROLES = "user", "item", "time", "rating"
_PLAIN_NAMES = {"user": "user_id", "item": "item_id", "time": "timestamp", "rating": "rating"}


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
