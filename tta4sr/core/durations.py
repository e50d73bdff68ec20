"""Lengths of time as text, such as 90s, 30m, 12h or 7d, and the step of a log's times. In code they
are nanoseconds."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np

SECOND = 10**9
HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
NEVER = 36_500 * DAY  # a century: longer than any log, and far from overflowing a time
EXPECTED = "a duration from 1s to 100 years, such as 90s, 30m, 12h or 7d, or never"
_UNITS = {"d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND}
_SAMPLED_TIMES = 1_000_000
_MOSTLY = 0.9  # of the events. A log of dates may have a few rows with a time of day


def parse_duration(text: str) -> int | None:
    """None if the text is not what EXPECTED says."""
    if text == "never":
        return NEVER
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([dhms])", text)
    length = int(Decimal(match[1]) * _UNITS[match[2]]) if match else 0
    return length // SECOND * SECOND if SECOND <= length <= NEVER else None


def duration_of(checked: str) -> int:
    """For text that has been checked already."""
    return parse_duration(checked) or NEVER


def format_duration(length: int) -> str:
    """In the largest unit that holds it exactly, to the second."""
    if length >= NEVER:
        return "never"
    length = max(length // SECOND, 1) * SECOND
    return next(f"{length // size}{unit}" for unit, size in _UNITS.items() if not length % size)


def roughly(length: float) -> str:
    """Rounded to whole days, hours or minutes, where that moves it by a tenth at most."""
    size = next((size for size in _UNITS.values() if length >= 5 * size), SECOND)
    return format_duration(round(length / size) * size)


@dataclass(frozen=True)
class TimeGrain:
    """How finely a log tells time: to the second, by the hour, or only by date."""

    step: int  # the least time between two events that are not simultaneous
    local_midnight: int | None = None  # as a time of day in UTC, for dates of another zone

    @classmethod
    def of(cls, times: np.ndarray) -> Self:
        times = times[:: 1 + len(times) // _SAMPLED_TIMES]
        times_of_day, counts = np.unique(times % DAY, return_counts=True)
        midnight = int(times_of_day[counts.argmax()])
        # Summer time moves midnight by an hour, either way.
        days, late = np.divmod(times - midnight + HOUR, DAY)
        is_date = np.isin(late, [0, HOUR, 2 * HOUR])
        if is_date.mean() < _MOSTLY or len(days := np.unique(days[is_date])) < 2:
            return cls(int(np.gcd.reduce(times - times[0])) or 1)
        is_utc = midnight == 0 and counts.max() >= _MOSTLY * len(times)
        step = int(np.quantile(np.diff(days), 0.05, method="lower")) * DAY
        return cls(step, None if is_utc else midnight)
