"""The fields of a policy.json: what each means, its type, and its place in the file.

People edit that file, so "false", a lone id or a misspelled key must not pass for something else.
"""

import json
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cache
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from tta4sr.core.durations import EXPECTED, parse_duration
from tta4sr.data.log_profile import LogProfile, LogSize
from tta4sr.errors import InputError, unknown
from tta4sr.ingest.options import LogOptions
from tta4sr.policy.rules import SEED_RANGE, CandidateRules, HistoryOptions
from tta4sr.policy.text import Policy
from tta4sr.policy.watch import Watch

# Those of a log's options that a policy stores under `reading`.
READING = (
    *("format", "user", "item", "time", "rating", "date_format", "encoding", "since"),
    *("drop_user_hashes", "max_incomplete", "kind", "target_kind", "ignore_kind"),
)
# The fields whose own fields stand at the top of the file.
_GROUPS = {"histories": HistoryOptions, "rules": CandidateRules}
_LISTS = "allow", "deny"  # inside `candidates`, though they are also read at the top
_DEEPEST = 8  # levels of nesting


def _duration(text: str) -> str:
    if not parse_duration(text):
        raise ValueError(f"expected {EXPECTED}")
    return text


def _parsed(text: object) -> Policy:
    if not isinstance(text, str):
        raise ValueError("expected policy text")
    return Policy.parse(text)


def _with_share(reading: LogOptions) -> LogOptions:
    if not 0 <= reading.max_incomplete <= 1:
        raise ValueError("max_incomplete must be a share")
    return reading


_Duration = Annotated[str, AfterValidator(_duration)]
_Policy = Annotated[Policy, PlainValidator(_parsed), PlainSerializer(str)]


@dataclass(frozen=True)
class ReplayTerms:
    """When a policy's evidence was refreshed while it was judged."""

    refresh_every: _Duration
    longest_lag: _Duration  # the same, unless the evidence was never refreshed
    lags: dict[str, str]  # of the kinds that were rebuilt less often
    first_refresh: int | None = None  # the others follow at whole multiples of `refresh_every`
    pace: _Duration = "1d"  # the log's, which sets how fast a working copy forgets


@dataclass(frozen=True)
class Variant:
    """What a sweep chose for requests that know less than those of the file's `policy`."""

    policy: _Policy
    keep_seen: bool
    in_place_of: _Policy  # the file's `policy`, as the sweep wrote it


@dataclass(frozen=True)
class PolicyFile:
    __pydantic_config__ = ConfigDict(strict=True, extra="forbid", protected_namespaces=())

    policy: _Policy
    seed: int = field(metadata=SEED_RANGE)
    rules: CandidateRules
    histories: HistoryOptions
    model_fingerprint: str
    _: KW_ONLY
    evidence_sha256: str | None = field(default=None, compare=False)
    adapted_sha256: dict[str, str] = field(default_factory=dict, compare=False)  # by scope
    evidence_until: int | None = field(default=None, compare=False)  # the index's moment
    replay: ReplayTerms | None = None  # if it was judged by a replay
    # For lists that are made at a refresh, and miss the user's later events, if not `policy`.
    nightly: Variant | None = None
    # A request without the times or kinds that `policy` reads gets the first that it can.
    fallbacks: tuple[Variant, ...] = ()
    only_logged_items: bool = False  # the model may know items that the replay never offered
    code: dict[str, str] = field(default_factory=dict, compare=False)  # own part -> its hash
    reading: Annotated[LogOptions, AfterValidator(_with_share)] = field(default_factory=LogOptions)
    judged_log: LogSize | None = None  # the sweep's
    is_refreshed: bool = field(default=False, compare=False)  # or else `last_log` is the sweep's
    last_log: LogProfile | None = field(default=None, compare=False)  # the latest that it counted
    watch: Watch | None = field(default=None, compare=False)  # if it was judged by a replay

    def to_json(self) -> dict[str, Any]:
        content = _adapter().dump_python(self, mode="json")
        for group in _GROUPS:
            content |= content.pop(group)
        content["candidates"] = {name: content.pop(name) for name in _LISTS}
        content["reading"] = {name: content["reading"][name] for name in READING}
        return content

    @staticmethod
    def from_json(content: dict[str, Any], location: str) -> "PolicyFile":
        """Raises an error of one line, which names the key at fault."""
        given = _flattened(content, location)
        keys = [key for name in _names(PolicyFile) for key in _names(_GROUPS.get(name)) or [name]]
        for key in sorted(given.keys() - keys):
            raise InputError(f"{location}: {unknown('key', key, keys)}")
        faulty = [key for key in keys if key not in given or not _is_storable(given[key])]
        if isinstance(reading := given.get("reading"), dict) and reading.keys() != {*READING}:
            faulty.append("reading")
        if not faulty:
            for group, kind in _GROUPS.items():
                given[group] = {name: given.pop(name) for name in _names(kind)}
            try:
                return _adapter().validate_json(json.dumps(given))
            except ValidationError as error:
                first = error.errors()[0]
                if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
                    raise cause from None
                faulty = [str(key) for key in first["loc"] if key not in _GROUPS]
        raise InputError(f"{location} is not a whole policy.json: check {faulty[0]!r}")


@cache
def _adapter() -> TypeAdapter[PolicyFile]:
    return TypeAdapter(PolicyFile)


def _names(kind: Any) -> list[str]:
    return [one.name for one in fields(kind)] if kind else []


def _flattened(content: dict[str, Any], location: str) -> dict[str, Any]:
    lists = content.get("candidates") or {}
    if not isinstance(lists, dict):
        raise InputError(f"{location}: 'candidates' must hold the keys 'allow' and 'deny'")
    for key in sorted(content.keys() & lists.keys()):
        if content[key] != lists[key]:
            raise InputError(
                f"{location} has {key!r:.60} both at the top and in 'candidates'; keep only one"
            )
    others = "kind", "format_version", "candidates"
    return {key: value for key, value in content.items() if key not in others} | lists


def _is_storable(value: object, depth: int = 0) -> bool:
    """JSON can also hold NaN, a number of over 64 bits, or half of a surrogate pair."""
    if isinstance(value, dict | list):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_is_storable(one, depth + 1) for one in inner)
    if isinstance(value, str):
        return value == value.encode(errors="replace").decode()
    return not isinstance(value, int | float) or abs(value) < 2**63
