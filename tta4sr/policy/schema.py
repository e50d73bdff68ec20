"""The fields of a policy.json, and their types. StoredPolicy says what each means.

People edit that file, so "false", a lone id or a misspelled key must not pass for something else.
"""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from tta4sr.core.durations import EXPECTED, parse_duration
from tta4sr.errors import InputError, unknown
from tta4sr.ingest.options import LogFormat, Ties


def _duration(text: str) -> str:
    if not parse_duration(text):
        raise ValueError(f"expected {EXPECTED}")
    return text


# JSON can hold half of a surrogate pair, which fails to encode.
_Text = Annotated[str, AfterValidator(lambda text: text.encode().decode())]
_Texts = Annotated[tuple[_Text, ...], Field(strict=False)]  # not strict, so as to take a list
_Int64 = Annotated[int, Field(gt=-(2**63), lt=2**63)]
_Seed = Annotated[int, Field(ge=0, lt=2**31)]
_Duration = Annotated[str, AfterValidator(_duration)]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", protected_namespaces=())


class _Replay(_Strict):
    refresh_every: _Duration
    longest_lag: _Duration
    lags: dict[_Text, _Text]
    first_refresh: _Int64 | None


class _Nightly(_Strict):
    policy: _Text
    keep_seen: bool
    in_place_of: _Text  # the file's `policy`, as the sweep wrote it


class _Reading(_Strict):
    format: LogFormat
    user: _Text | None
    item: _Text | None
    time: _Text | None
    rating: _Text | None
    date_format: _Text | None
    encoding: _Text
    since: _Int64 | None
    drop_user_hashes: _Texts
    max_incomplete: Annotated[float, Field(ge=0, le=1)]


READING = _Reading.model_fields  # by name: those of a log's options that a policy stores


class _LogSize(_Strict):
    events: _Int64
    users: _Int64
    first: _Int64 | None
    last: _Int64 | None


class _Period(_Strict):
    last: _Int64 | None
    events: _Int64
    users: _Int64
    bestsellers: dict[_Text, _Int64]


class _LogProfile(_LogSize):
    periods: list[_Period]


class PolicyFile(_Strict):
    policy: _Text
    seed: _Seed
    model_fingerprint: _Text
    evidence_sha256: _Text | None
    keep_repeats: bool
    ties: Ties
    tie_seed: _Seed
    min_rating: Annotated[float, Field(gt=-1e300, lt=1e300)] | None
    merge_duplicates: bool
    keep_seen: bool
    allow: _Texts | None  # in the file, these two are inside `candidates`
    deny: _Texts
    evidence_until: _Int64 | None
    replay: _Replay | None
    nightly: _Nightly | None
    only_logged_items: bool
    code: dict[_Text, _Text]
    reading: _Reading | None
    judged_log: _LogSize | None
    is_refreshed: bool
    last_log: _LogProfile | None

    @classmethod
    def checked(cls, content: dict[str, Any], location: str) -> Self:
        """Raises an error of one line, which names the key at fault."""
        lists = content.get("candidates") or {}
        if not isinstance(lists, dict):
            raise InputError(f"{location}: 'candidates' must hold the keys 'allow' and 'deny'")
        for key in sorted(content.keys() & lists.keys()):
            if content[key] != lists[key]:
                raise InputError(
                    f"{location} has {key!r:.60} both at the top and in 'candidates'; keep only one"
                )
        others = "kind", "format_version", "candidates"
        fields = {key: value for key, value in content.items() if key not in others} | lists
        for key in sorted(fields.keys() - cls.model_fields.keys()):
            raise InputError(f"{location}: {unknown('key', key, cls.model_fields)}")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            culprit = error.errors()[0]["loc"][0]
            raise InputError(f"{location} is not a whole policy.json: check {culprit!r}") from error
