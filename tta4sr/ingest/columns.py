"""Finds the column of a file that plays each role: user, item, time, rating or title."""

import logging
import re
from collections.abc import Sequence

from tta4sr.errors import InputError
from tta4sr.ingest.files import quoted

# Role -> the column that the user chose for it, by name or by number, or None to detect it.
Wanted = dict[str, str | None]


ONE_PER_ROW = "give one event per row, as `explode` makes of a column of lists"


class MissingColumn(InputError):
    def __init__(self, message: str, role: str = "") -> None:
        super().__init__(message)
        self.role = role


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


_CLOCKS = "time", "timeofday", "hour", "hhmm", "hhmmss"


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
    """The position of each role. A date beside a column for the time of day gets the role `day`."""
    positions: dict[str, int] = {}
    for role, choice in wanted.items():
        found = named(names, role, choice) or numbered(choice, len(names))
        if not found and "title" in wanted and role == "item":
            found = named(names, role, "id")
        if len(found) != 1:
            why = _why_not_found(names, wanted, role, len(found))
            raise MissingColumn(f"{where}: {why}", "" if found else role)
        positions[role] = found[0]
    if len(set(positions.values())) < len(positions):
        raise InputError(f"{where}: one column has two roles; check --user, --item and --time")
    if "time" in positions:
        positions |= _date_and_clock(names, positions, wanted["time"] is None, where)
    return positions


def _date_and_clock(
    names: Sequence[str], positions: dict[str, int], was_detected: bool, where: str
) -> dict[str, int]:
    """The roles `day` and `time` for two columns such as `order_date` and `order_time`."""
    at, key = positions["time"], _normalise(names[positions["time"]])
    free = {_normalise(name): n for n, name in enumerate(names) if n not in positions.values()}
    if key.endswith("date") and was_detected:
        for clock in key.removesuffix("date") + "time", *_CLOCKS:
            if clock in free:
                return {"day": at, "time": free[clock]}
        for unused in [name for name in free if name.endswith(_CLOCKS)][:1]:
            logging.getLogger(__name__).warning(
                f"warning: {where}: times come from {quoted(names[at])} alone; if "
                f"{quoted(names[free[unused]])} has the time of day, give it as --time"
            )
    elif key.endswith(_CLOCKS):
        usual = [name for name in _USUAL_NAMES["time"] if name.endswith("date")]
        for date in key.removesuffix("time") + "date", *usual[::-1]:
            if date in free:
                return {"day": free[date]}
    return {}


def is_clock(chosen: dict[str, str]) -> bool:
    """Whether the name that was chosen for the role `time` suggests a time of day."""
    return _normalise(chosen.get("time", "")).endswith(_CLOCKS)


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
    for name in names:
        key = _normalise(name)
        is_plural = key.endswith("s") and key[:-1] in _USUAL_NAMES["item"]
        if role != "user" and (is_plural or re.search("list$|seq|history|basket", key)):
            return f"{cause}; {remedy}. If {quoted(name)} holds lists, {ONE_PER_ROW}"
    return f"{cause}; {remedy}"
