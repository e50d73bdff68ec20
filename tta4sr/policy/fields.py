"""Checks the fields of a policy.json. People edit that file, so "false", a lone id or a misspelled
key must not pass for something else."""

import re
from collections.abc import Callable
from typing import Any, get_args

from tta4sr.core.durations import parse_duration
from tta4sr.errors import InputError, unknown
from tta4sr.ingest.options import LogFormat, Ties

Check = Callable[[Any], bool]


def _is_text(value: Any) -> bool:
    return type(value) is str and not re.search("[\ud800-\udfff]", value)  # JSON allows halves


def _is_bool(value: Any) -> bool:
    return type(value) is bool


def _is_whole(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**63


def _is_seed(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31


def _is_duration(value: Any) -> bool:
    return type(value) is str and bool(parse_duration(value))


def _or_null(fits: Check) -> Check:
    return lambda value: value is None or fits(value)


def _list_of(fits: Check) -> Check:
    return lambda value: type(value) is list and all(map(fits, value))


def _named(fits: Check) -> Check:
    """A mapping from any names."""
    return lambda value: type(value) is dict and all(_is_text(k) and fits(value[k]) for k in value)


def _record(**keys: Check) -> Check:
    """A mapping with just these keys."""
    return lambda value: (
        type(value) is dict
        and value.keys() == keys.keys()
        and all(fits(value[key]) for key, fits in keys.items())
    )


_TIME = _or_null(_is_whole)
_LOG_SIZE = {"events": _is_whole, "users": _is_whole, "first": _TIME, "last": _TIME}
_PERIOD = _record(last=_TIME, events=_is_whole, users=_is_whole, bestsellers=_named(_is_whole))
# The options for reading a log that a policy stores.
READING: dict[str, Check] = {
    "format": lambda value: value in get_args(LogFormat),
    **dict.fromkeys(["user", "item", "time", "rating", "date_format"], _or_null(_is_text)),
    "encoding": _is_text,
    "since": _TIME,
    "drop_user_hashes": _list_of(_is_text),
    "max_incomplete": lambda value: type(value) in (int, float) and 0 <= value <= 1,
}
_FIELDS: dict[str, Check] = {
    "policy": _is_text,
    "seed": _is_seed,
    "model_fingerprint": _is_text,
    "evidence_sha256": _or_null(_is_text),
    "keep_repeats": _is_bool,
    "ties": lambda value: value in get_args(Ties),
    "tie_seed": _is_seed,
    "min_rating": _or_null(lambda value: type(value) in (int, float) and abs(value) < 1e300),
    "keep_seen": _is_bool,
    "allow": _or_null(_list_of(_is_text)),
    "deny": _list_of(_is_text),
    "code": _named(_is_text),
    "merge_duplicates": _is_bool,
    "evidence_until": _TIME,
    "replay": _or_null(
        _record(
            refresh_every=_is_duration,
            longest_lag=_is_duration,
            lags=_named(_is_text),
            first_refresh=_TIME,
        )
    ),
    "nightly": _or_null(_record(policy=_is_text, keep_seen=_is_bool, in_place_of=_is_text)),
    "only_logged_items": _is_bool,
    "reading": _or_null(_record(**READING)),
    "judged_log": _or_null(_record(**_LOG_SIZE)),
    "is_refreshed": _is_bool,
    "last_log": _or_null(_record(**_LOG_SIZE, periods=_list_of(_PERIOD))),
}
# What a file of an earlier version means by leaving a field out.
_ADDED_LATER: dict[str, Any] = {
    "merge_duplicates": False,
    "only_logged_items": False,
    "is_refreshed": False,
    "code": {},
    **dict.fromkeys(["evidence_until", "replay", "nightly", "reading", "judged_log", "last_log"]),
}


def checked_fields(content: dict[str, Any], location: str) -> dict[str, Any]:
    """Every field of the current version, with those of `candidates` among them."""
    lists = content.pop("candidates", None) or {}
    if not isinstance(lists, dict):
        raise InputError(f"{location}: 'candidates' must hold the keys 'allow' and 'deny'")
    for key in sorted(content.keys() & lists.keys()):
        if content[key] != lists[key]:
            raise InputError(
                f"{location} has {key!r:.60} both at the top and in 'candidates'; keep only one"
            )
    fields = _ADDED_LATER | content | lists
    for key in sorted(fields.keys() - {"kind", "format_version", *_FIELDS}):
        raise InputError(f"{location}: {unknown('key', key, _FIELDS)}")
    if type(fields["replay"]) is dict:
        fields["replay"].setdefault("first_refresh", None)
    for key, fits in _FIELDS.items():
        if key not in fields or not fits(fields[key]):
            raise InputError(f"{location} is not a whole policy.json: check {key!r}")
    return fields
