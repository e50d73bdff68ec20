"""What the user decides about a log. Times are nanoseconds since 1970 UTC."""

from dataclasses import dataclass
from typing import Literal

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


@dataclass(frozen=True)
class DatasetOptions:
    """What only `prepare` does with the ordered events."""

    min_count: int = 5
    split: SplitRule = "last"
    validation_from: int | None = None
    test_from: int | None = None
    titles: str | None = None
