"""Finds the column that plays each role, such as user or time. A dotted name is in a record."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from tta4sr.errors import InputError
from tta4sr.ingest.files import quoted

# Role -> the column that the user chose for it, by name or by number, or None to detect it.
Wanted = dict[str, str | None]
Keys = tuple[str, ...]  # the way to a field through a row's records
Field = tuple[Keys, Keys]  # a field, and the innermost list of records that it is in

ONE_PER_ROW = "give one event per row, as `explode` makes of a column of lists"
PARTNERS = "day", "clock"  # roles that complete the time
NEEDED = "user", "item", "time", "rating"  # a file may lack the other roles, unless they are chosen
JOINERS = {"categories": "|", "description": " "}  # the roles whose value may be a list


# The earliest name wins, so Amazon's parent_asin beats its asin, and a person beats a browser.
# A name that ends in * may have `id`, nothing, `idx` or `key` there.
_NAMES = {
    "user": "user* reviewer* customer* person* visitor* client* member* account* uid* username* "
    "profileid buyerid shopperid userpseudoid distinctid anonymousid",
    "session": "session* usersession* visitid",  # the user, if there is no other
    "item": "item* parentasin* movie* business* product* asin* sku* iid* article* track* song* "
    "video* book* game* content* stockcode* aid",
    "time": "timestamp unixreviewtime eventtimestamp eventtime datetime unixtime ts timestampms "
    "timems time createdat occurredat eventdate orderdate purchasedate invoicedate date",
    "kind": "eventtype eventkind actiontype feedbacktype behaviortype behaviourtype activitytype "
    "interactiontype eventname eventaction actionname event action behavior behaviour feedback "
    "interaction activity recordtype record kind type",
    "rating": "rating overall stars score",
    "title": "title movietitle itemtitle producttitle itemname productname name",
    "description": "description itemdescription productdescription overview summary",
    "categories": "categories category genres genre categoryname maincategory",
}
_USUAL_NAMES = {
    role: re.sub(r"(\w+)\*", r"\1id \1 \1idx \1key", names).split()
    for role, names in _NAMES.items()
}
_CLOCKS = "time", "timeofday", "hhmmss", "hhmm", "hour"


@dataclass(frozen=True)
class Columns:
    names: dict[str, str]  # by role
    positions: dict[str, int]  # of those that the file holds
    constants: dict[str, str | None]  # the values of those that its partition folders hold
    other_user: str | None = None  # the next best column for the user


def _normalise(name: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def _inner_names(name: str) -> set[str]:
    """`order.products.id` stands for `id` and `productid`. A bare `type` says too little."""
    *_, record, field = name.split(".")
    names = {_normalise(field), _normalise(record.removesuffix("s") + field)}
    return set() if field.startswith(" ") else names - {"type", "kind"}


def named(names: Sequence[str], role: str, choice: str | None = None) -> list[int]:
    """The positions of the columns with the best name for a role, or else of all the fields inside
    records that fit it."""
    if choice in names:
        return [at for at, name in enumerate(names) if name == choice]
    keys = [_normalise(name) for name in names]
    for candidate in [_normalise(choice)] if choice else _USUAL_NAMES[role]:
        if candidate and candidate in keys:
            return [at for at, key in enumerate(keys) if key == candidate]
    usual = set(() if choice else _USUAL_NAMES[role])
    inside = [at for at, name in enumerate(names) if "." in name and _inner_names(name) & usual]
    return inside or (named(names, "session") if role == "user" and not choice else [])


def locate(names: Sequence[str], wanted: Wanted, path: str, where: str) -> Columns:
    """A role that the file has no column for is taken from its partition folders. `where` starts
    any error."""
    folders = _partition_values(path)
    in_folders = [""] * len(names) + list(folders)  # their positions follow the file's own
    every, taken = [*names, *folders], dict[str, int]()

    def free(among: Sequence[str]) -> list[str]:
        return ["" if at in taken.values() else name for at, name in enumerate(among)]

    for role, choice in wanted.items():
        is_optional = role not in NEEDED and not choice
        found = (
            named(free(names) if is_optional else names, role, choice)
            or [at for at in range(len(names)) if choice == str(at + 1)]
            or named(free(in_folders), role, choice)
        )
        if len(found) != 1 and not is_optional:
            raise InputError(f"{where}: {_why_not_found(names, wanted, role, found)}")
        if found:
            taken[role] = found[0]
    if len(set(taken.values())) < len(taken):
        raise InputError(f"{where}: one column has two roles; check --user, --item and --time")
    if "time" in taken:
        time, is_chosen = every[taken["time"]], bool(wanted["time"])
        taken |= _partner(time, free(names), is_chosen) or _partner(time, free(every), is_chosen)
    other_users = [] if wanted.get("user") else named(free(every), "user")
    return Columns(
        {role: every[at] for role, at in taken.items()},
        {role: at for role, at in taken.items() if at < len(names)},
        {role: folders[every[at]] for role, at in taken.items() if at >= len(names)},
        every[other_users[0]] if other_users else None,
    )


def fields_of(value: Any, keys: Keys = (), within: Keys = ()) -> Iterator[Field]:
    """The fields of a row, with those inside its records and its lists of records."""
    if isinstance(value, dict) and len(keys) < 10:
        for key, inner in value.items():
            if not re.search("[\ud800-\udfff]", key):  # half of a character could not be stored
                yield from fields_of(inner, (*keys, key), within)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for inner in value:
            yield from fields_of(inner, keys, keys)
    else:
        yield keys, within


def locate_fields(
    fields: Iterable[Field], wanted: Wanted, path: str
) -> tuple[Columns, dict[str, Keys]]:
    """`locate` by dotted names, and the keys of each role. A list that holds the item holds the
    events, which share their row's fields and have no part in its other lists."""
    outermost_first = sorted(dict(fields).items(), key=lambda field: len(field[0]))
    records = {keys[:end] for keys, _ in outermost_first for end in range(len(keys))}
    keys_of, list_of = dict[str, Keys](), dict[str, Keys]()
    for keys, within in outermost_first:  # so that a name that really has a dot wins
        if keys not in records and (name := ".".join(keys)) not in keys_of:
            keys_of[name], list_of[name] = keys, within
    names = list(keys_of)
    if len(items := named(names, "item", wanted["item"])) == 1:
        events = list_of[names[items[0]]]
        names = [name for name in names if list_of[name] == events[: len(list_of[name])]]
        own = [name for name in names if events and list_of[name] == events]
        if "time" in wanted and not wanted["time"] and len(times := named(own, "time")) == 1:
            wanted = wanted | {"time": own[times[0]]}  # the event's own time beats its row's
    columns = locate(names, wanted, path, path)
    return columns, {role: keys_of[columns.names[role]] for role in columns.positions}


def _partition_values(path: str) -> dict[str, str | None]:
    """The columns that folders such as `date=2024-01-31` stand for."""
    pairs = (name.split("=", 1) for name in path.split("/")[:-1] if "=" in name)
    values = {key.lower(): unquote(value) for key, value in pairs}
    if {"year", "month", "day"} <= values.keys():
        values["day"] = "-".join(values[key] for key in ("year", "month", "day"))
    for key in {"dt", "ds", "day"} & values.keys():
        if len(values[key]) >= len("20240131"):  # and not a day of the month or the week
            values.setdefault("date", values[key])
    return {key: None if "__HIVE_DEFAULT" in value else value for key, value in values.items()}


def _partner(time: str, names: Sequence[str], is_chosen: bool) -> dict[str, int]:
    """The column that may complete `time`: a date's `clock`, or else its `day`. Names only
    suggest it, and the values decide."""
    key, keys = _normalise(time), [_normalise(name) for name in names]
    if key.endswith("date"):
        role, usual = "clock", [key.removesuffix("date") + "time", *_CLOCKS]
        possible = [name for name in keys if name.endswith(_CLOCKS)]
    else:
        dates = [name for name in _USUAL_NAMES["time"] if name.endswith("date")]
        stem = re.sub("time(stamp)?$", "", key)
        role, usual = "day", [f"{stem}date", *dates[::-1], f"{stem}day"]
        is_day = r"(?!.*(birth|signup|regist|join|releas|publi))(date|.*date$|.*day$|dt$)"
        possible = [name for name in keys if re.match(is_day, name)]
    found = [keys.index(name) for name in usual + possible if name in keys]
    return {role: found[0]} if found and (role == "day" or not is_chosen) else {}


def listing(names: Sequence[str]) -> str:
    return textwrap.shorten(", ".join(map(quoted, names[:200])), 1500, placeholder=" ...")


def _why_not_found(names: Sequence[str], wanted: Wanted, role: str, found: list[int]) -> str:
    what = f"column {quoted(wanted[role])}" if wanted[role] else f"{role} column"
    shown = [names[at] for at in found if at < len(names)] or list(names)
    if len(shown) > 20:  # the likeliest first
        likely = "|".join([_normalise(wanted[role] or role)[:4], *_USUAL_NAMES[role]])
        shown.sort(key=lambda name: not re.search(likely, _normalise(name)))
    cause = f"{'more than one' if found else 'no'} {what} among {listing(shown)}"
    if "title" in wanted:
        return f"{cause}; call the columns item_id and title"
    remedy = f"give its name or number with --{role}"
    if role == "time" and not found and not wanted[role]:
        remedy += ", or use --format pairs if the rows are in time order"
    plurals = "|".join(f"^{name}s$" for name in _USUAL_NAMES["item"])
    lists = [x for x in names if re.search(f"{plurals}|list$|seq|history|basket", _normalise(x))]
    if lists and role != "user" and not found:
        remedy += f". If {quoted(lists[0])} holds lists, {ONE_PER_ROW}"
    return f"{cause}; {remedy}"
