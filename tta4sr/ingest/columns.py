"""Finds the column of a file that plays each role: user, item, time, rating or title."""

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
    "kind": _words("eventtype actiontype feedbacktype behaviortype eventname event action"),
    "rating": _words("rating overall stars score"),
    "title": _words("title movietitle itemtitle producttitle itemname productname name"),
}


_CLOCKS = "time", "timeofday", "hhmmss", "hhmm", "hour"
PARTNERS = "day", "clock"  # the roles of `time_partner`, which a row may lack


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
    """The position of each role, and of the time's partner if it has one."""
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
        free = {name: at for at, name in enumerate(names) if at not in positions.values()}
        partner = time_partner(names[positions["time"]], list(free), wanted["time"] is None)
        positions |= {role: free[name] for role, name in partner.items()}
    return positions


def time_partner(time: str, others: Sequence[str], was_detected: bool) -> dict[str, str]:
    """The column that may complete `time`: a date's `clock`, or else its `day`. Names only
    suggest it, and the values decide."""
    key, keys = _normalise(time), {_normalise(name): name for name in others}
    if key.endswith("date"):
        role, usual = "clock", [key.removesuffix("date") + "time", *_CLOCKS]
        possible = [name for name in keys if name.endswith(_CLOCKS)]
    else:
        dates = [name for name in _USUAL_NAMES["time"] if name.endswith("date")]
        stem = re.sub("time(stamp)?$", "", key)
        role, usual = "day", [f"{stem}date", *dates[::-1], f"{stem}day"]
        possible = [name for name in keys if re.search("^date|date$|day$|^dt$", name)]
    found = [keys[name] for name in usual + possible if name in keys]
    return {role: found[0]} if found and (was_detected or role == "day") else {}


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
