"""The options for building a dataset. Times are nanoseconds since 1970 UTC."""

from dataclasses import dataclass
from typing import Literal

from tta4sr.errors import InputError

SplitRule = Literal["last", "time", "replay"]


@dataclass(frozen=True)
class DatasetOptions:
    """How `tta4sr prepare` filters and splits a log's events, and where it finds item titles."""

    min_count: int = 5
    split: SplitRule | None = None  # by default `replay` if the log has times, else `last`
    validation_from: int | None = None
    test_from: int | None = None
    titles: str | None = None

    def __post_init__(self) -> None:
        dates = [date for date in (self.validation_from, self.test_from) if date is not None]
        if dates and self.split == "last":
            raise InputError("--validation-from and --test-from need --split time or replay")
        if len(dates) == 2 and dates[0] >= dates[1]:
            raise InputError("--validation-from must be earlier than --test-from")
