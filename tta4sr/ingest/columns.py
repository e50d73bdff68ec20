"""Finds the column of a file that plays each role: user, item, time, rating or title."""

import re
from collections.abc import Sequence

from tta4sr.errors import InputError
from tta4sr.ingest.files import quoted

# Role -> the column that the user chose for it, by name or by number, or None to detect it.
Wanted = dict[str, str | None]


def _words(text: str, suffixes: Sequence[str] = ("",)) -> list[str]:
    return [word + suffix for word in text.split() for suffix in suffixes]


_ID_SUFFIXES = ("id", "", "idx", "key")

# The earliest name wins, so Amazon's parent_asin beats its asin, and a user beats a session.
_USUAL_NAMES = {
    "user": _words(
        "user reviewer customer visitor client member account uid username session", _ID_SUFFIXES
    ),
    "item": _words(
        "item parentasin movie business product asin sku iid article track song video book game "
        "content stockcode",
        _ID_SUFFIXES,
    ),
    "time": _words(
        "timestamp unixreviewtime eventtimestamp eventtime datetime unixtime ts timestampms "
        "timems time createdat occurredat eventdate orderdate purchasedate invoicedate date"
    ),
    "rating": _words("rating overall stars score"),
    "title": _words("title movietitle itemtitle producttitle itemname productname name"),
}


def _normalise(name: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def named(names: Sequence[str], role: str, choice: str | None = None) -> list[int]:
    """The positions of the columns with the best name for a role."""
    if choice in names:
        return [position for position, name in enumerate(names) if name == choice]
    keys = [_normalise(name) for name in names]
    for candidate in [_normalise(choice)] if choice else _USUAL_NAMES[role]:
        if candidate and candidate in keys:
            return [position for position, key in enumerate(keys) if key == candidate]
    return []


def numbered(choice: str | None, width: int) -> list[int]:
    """The position of the column, if `choice` is its number counted from 1."""
    return [position for position in range(width) if choice == str(position + 1)]


def locate(names: Sequence[str], wanted: Wanted, where: str) -> dict[str, int]:
    """The position of each role. A `date` column beside a `time` column gets the role `day`."""
    positions: dict[str, int] = {}
    for role, choice in wanted.items():
        found = named(names, role, choice) or numbered(choice, len(names))
        if not found and "title" in wanted and role == "item":
            found = named(names, role, "id")
        if len(found) != 1:
            raise InputError(f"{where}: {_why_not_found(names, wanted, role, len(found))}")
        positions[role] = found[0]
    if len(set(positions.values())) < len(positions):
        raise InputError(f"{where}: one column has two roles; check --user, --item and --time")
    days = named(names, "time", "date")
    if days and "time" in positions and _normalise(names[positions["time"]]) == "time":
        positions["day"] = days[0]
    return positions


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:20])) + (", ..." if len(names) > 20 else "")


def _why_not_found(names: Sequence[str], wanted: Wanted, role: str, found: int) -> str:
    what = f"column {quoted(wanted[role])}" if wanted[role] else f"{role} column"
    cause = f"{'more than one' if found else 'no'} {what} among {listing(names)}"
    if "title" in wanted:
        return f"{cause}; call the columns item_id and title"
    remedy = f"give its {'number' if found else 'name'} with --{role}"
    if role == "time" and not found and not wanted[role]:
        remedy += ", or use --format pairs if the rows are in time order"
    return f"{cause}; {remedy}"
