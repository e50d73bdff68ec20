"""How finely a log tells time: to the second, by the hour, or only by date."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tta4sr.core.durations import DAY, HOUR

_SAMPLED_TIMES = 1_000_000
_MOSTLY = 0.9  # of the events. A log of dates may have a few rows with a time of day


@dataclass(frozen=True)
class TimeGrain:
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
