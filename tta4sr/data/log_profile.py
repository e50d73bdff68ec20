"""A summary of a log, against which a later export of it is checked. It names no user."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tta4sr.core.ids import WHOLE_FLOAT
from tta4sr.ingest.dates import format_date

# Shares of the events at which the periods end. The latest events matter most, so theirs are short.
_PERIOD_ENDS = 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.83, 0.9, 0.95, 0.98, 0.995
_BESTSELLERS = 60  # over all periods


@dataclass(frozen=True)
class Log:
    """One entry per event. Each user's events stand together, oldest first."""

    users: np.ndarray
    items: np.ndarray  # positions in `item_ids`
    times: np.ndarray | None
    item_ids: pa.Array

    def count(self, periods: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The events and the users of each period. `periods` has each event's number."""
        is_users_first = (np.diff(self.users, prepend=-1) | np.diff(periods, prepend=-1)) != 0
        events, users = periods, periods[is_users_first]
        return np.bincount(events, minlength=size), np.bincount(users, minlength=size)

    @property
    def plain_ids(self) -> pa.Array:
        return pc.replace_substring_regex(self.item_ids, WHOLE_FLOAT, r"\1")


@dataclass(frozen=True)
class Period:
    last: int | None  # it holds the times after the previous period's `last`, up to this one
    events: int
    users: int
    bestsellers: dict[str, int]  # a few frequent items, with their events in this period


@dataclass(frozen=True)
class LogProfile:
    events: int
    users: int
    first: int | None  # the times of its first and last event, if it has times
    last: int | None
    periods: tuple[Period, ...]

    @classmethod
    def of(cls, log: Log) -> Self:
        first, ends = None, list[int | None]([None])
        numbers = np.zeros(len(log.items), np.int64)
        if log.times is not None:
            first, ends = int(log.times.min()), [*_period_ends(log.times)]
            numbers = np.searchsorted(np.array(ends), log.times)
        events, users = log.count(numbers, len(ends))
        periods, is_named = list[Period](), np.zeros(len(log.item_ids), bool)
        for number in reversed(range(len(ends))):
            counts = np.bincount(log.items[numbers == number], minlength=len(is_named)) * ~is_named
            top = np.argsort(-counts, kind="stable")[: _BESTSELLERS // len(ends)]
            is_named[top := top[counts[top] > 0]] = True
            named = zip(log.plain_ids.take(top).to_pylist(), counts[top].tolist(), strict=True)
            sizes = int(events[number]), int(users[number])
            periods.insert(0, Period(ends[number], *sizes, dict(named)))
        all_users = np.count_nonzero(np.diff(log.users, prepend=-1))
        return cls(len(log.items), int(all_users), first, ends[-1], tuple(periods))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        periods = tuple(Period(**one) for one in fields["periods"])
        return cls(fields["events"], fields["users"], fields["first"], fields["last"], periods)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def summary(self) -> dict[str, int | None]:
        return {name: value for name, value in asdict(self).items() if name != "periods"}

    @property
    def span(self) -> int:
        return 0 if self.first is None or self.last is None else self.last - self.first

    def __str__(self) -> str:
        size = f"{self.events:,} events of {self.users:,} users"
        if self.first is None or self.last is None:
            return size
        return f"{size} from {format_date(self.first)} to {format_date(self.last)}"

    def time_at(self, share: float) -> int | None:
        """The end of the last period that lies within this share of the events."""
        passed = np.cumsum([period.events for period in self.periods])
        within = int(np.searchsorted(passed, share * self.events + 1, "right"))
        return self.periods[within - 1].last if within else self.first


def _period_ends(times: np.ndarray) -> list[int]:
    """Each but the last lies between two events, so that rounding a time seldom moves it over."""
    ordered = np.sort(times)
    before = np.unique(ordered[(np.array(_PERIOD_ENDS) * (len(ordered) - 1)).astype(int)])
    before = before[before < ordered[-1]]
    after = ordered[ordered.searchsorted(before, "right")]
    return [*(before + (after - before) // 2).tolist(), int(ordered[-1])]
