"""The options for reading a log. Times are nanoseconds since 1970 UTC."""

import hashlib
from dataclasses import dataclass
from io import BytesIO, TextIOWrapper
from typing import Literal

from tta4sr.core.ids import plain
from tta4sr.core.kinds import is_opposite, kind_key
from tta4sr.errors import InputError
from tta4sr.ingest.dates import UNITS

LogFormat = Literal[
    "auto",
    "csv",
    "parquet",
    "jsonl",
    "amazon2014",
    "amazon2018",
    "amazon2023",
    "yelp",
    "movielens",
    "recbole",
    "pairs",
    "sequences",
]
Use = Literal["target", "history", "ignored"]  # of a kind of event
Ties = Literal["shuffle", "file"]
DATE_FORMATS = ("day-first", "month-first", "year-first", *UNITS, "excel")


@dataclass(frozen=True)
class LogOptions:
    """How a log is read and ordered. `prepare`, `recommend` and `refresh` share these."""

    format: LogFormat = "auto"
    user: str | None = None
    item: str | None = None
    time: str | None = None
    rating: str | None = None
    kind: str | None = None  # the column; None finds a usual name, and "none" reads no kinds
    target_kind: tuple[str, ...] = ()  # if there are none, every kind that is kept is a target
    ignore_kind: tuple[str, ...] = ()
    date_format: str | None = None
    min_rating: float | None = None
    since: int | None = None
    until: int | None = None
    ties: Ties = "shuffle"
    keep_repeats: bool = False
    seed: int = 0
    merge_duplicates: bool = False  # rows with the same user, item and time count once
    encoding: str = "utf-8"
    drop_user: tuple[str, ...] = ()
    drop_user_hashes: tuple[str, ...] = ()  # more users to drop, each as `user_hash` gives it
    max_incomplete: float = 0.05  # the share of rows that may lack a user, an item or a time

    def __post_init__(self) -> None:
        if self.date_format not in (None, *DATE_FORMATS) and "%" not in str(self.date_format):
            raise InputError(
                f"unknown --date-format {self.date_format!r}; choose from "
                f"{', '.join(DATE_FORMATS)}, or give a pattern such as '%d.%m.%Y %H:%M'"
            )
        try:
            TextIOWrapper(BytesIO(), self.encoding)
        except (LookupError, ValueError):
            raise InputError(
                f"unknown --encoding {self.encoding[:40]!r}; give one such as cp1252 or utf-16"
            ) from None
        ignored = set(map(kind_key, self.ignore_kind))
        if both := [name for name in self.target_kind if kind_key(name) in ignored]:
            raise InputError(f"{both[0][:60]!r} is both a --target-kind and an --ignore-kind")
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise InputError("--since must be earlier than --until")

    def use_of(self, kind: str) -> Use:
        """Also of one that no log has had yet."""
        if kind_key(kind) in map(kind_key, self.target_kind):
            return "target"
        if kind_key(kind) in map(kind_key, self.ignore_kind) or is_opposite(kind):
            return "ignored"
        return "history" if self.target_kind else "target"


def user_hash(id: str) -> str:
    """Stands for a dropped user in files that must hold no user id."""
    return hashlib.sha256(plain(id).encode(errors="surrogatepass")).hexdigest()[:16]
