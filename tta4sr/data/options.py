"""What the user decides about a log. Times are nanoseconds since 1970 UTC."""

from dataclasses import dataclass
from typing import Literal

from tta4sr.data.dates import UNITS
from tta4sr.errors import InputError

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
Ties = Literal["shuffle", "file"]
SplitRule = Literal["last", "time"]
DATE_FORMATS = ("day-first", "month-first", "year-first", *UNITS, "excel")


@dataclass(frozen=True)
class LogOptions:
    """How a log is read and ordered. `prepare` and `recommend` share these."""

    format: LogFormat = "auto"
    user: str | None = None
    item: str | None = None
    time: str | None = None
    rating: str | None = None
    date_format: str | None = None
    min_rating: float | None = None
    since: int | None = None
    until: int | None = None
    ties: Ties = "shuffle"
    keep_repeats: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.date_format not in (None, *DATE_FORMATS) and "%" not in str(self.date_format):
            raise InputError(
                f"unknown --date-format {self.date_format!r}; choose from "
                f"{', '.join(DATE_FORMATS)}, or give a pattern such as '%d.%m.%Y %H:%M'"
            )
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise InputError("--since must be earlier than --until")


@dataclass(frozen=True)
class DatasetOptions:
    """What only `prepare` does with the ordered events."""

    min_count: int = 5
    split: SplitRule = "last"
    validation_from: int | None = None
    test_from: int | None = None
    titles: str | None = None

    def __post_init__(self) -> None:
        dates = [date for date in (self.validation_from, self.test_from) if date is not None]
        if dates and self.split != "time":
            raise InputError("--validation-from and --test-from need --split time")
        if len(dates) == 2 and dates[0] >= dates[1]:
            raise InputError("--validation-from must be earlier than --test-from")
