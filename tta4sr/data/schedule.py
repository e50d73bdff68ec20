"""When a replay refreshes its evidence."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tta4sr import limits
from tta4sr.core.durations import (
    DAY,
    EXPECTED,
    HOUR,
    SECOND,
    TimeGrain,
    format_duration,
    parse_duration,
    roughly,
)
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError

_EVENTS_RECOUNTED = 2_000_000  # per validation period, by a kind that has to be built again
_FEWEST, _MOST = 4, 13  # rebuilds per validation period. Fewer would tune weights on stale tables
_MOST_RECOUNTED = 20_000_000  # events per period even so, unless one rebuild has more
_COMPARED_REFRESHES = 30
_LONGER_PAUSE = 3  # times the longest pause before any of those refreshes


def pace(dataset: Dataset) -> int:
    """The default time between refreshes: a day, or an hour for a log that moves fast. It is
    never finer than the log's own times."""
    usual = DAY if validation_period(dataset) >= 7 * DAY else HOUR
    return max(usual, dataset.grain.step // SECOND * SECOND)


def first_refresh(dataset: Dataset) -> int:
    """The validation cut-off. Local dates are refreshed an hour before their midnight, or summer
    time would move each day's events from just after a refresh to just before it."""
    cutoff, midnight = dataset.cutoffs["validation"], dataset.grain.local_midnight
    return cutoff if midnight is None else cutoff - (cutoff - midnight + HOUR) % DAY


def next_refresh(times: np.ndarray, start: int | None, every: int) -> int:
    """The moment for the evidence of a log that ends with these events.

    That is the refresh at which a replay would first have counted them all. But if the log stops
    much longer before it than it ever paused before one, then it was exported at another hour, and
    the evidence is for that hour. `start` is any refresh of the replay, if it is known.
    """
    last, step = int(times.max()), TimeGrain.of(times).step
    soonest = last + step  # when the next event can come
    if start is None:
        return soonest
    due = soonest - (soonest - start) % every
    if due > last:
        return due
    ordered = np.sort(times)
    earlier = range(due, int(ordered[0]), -every)[:_COMPARED_REFRESHES]
    pauses = [moment - ordered[ordered.searchsorted(moment) - 1] - step for moment in earlier]
    is_usual_pause = due + every - soonest <= _LONGER_PAUSE * max(pauses, default=0)
    return due + every if is_usual_pause else soonest


def validation_period(dataset: Dataset) -> int:
    """Its length. A log that is split by position gets a tenth of its own."""
    if cutoffs := dataset.manifest["cutoffs"]:
        return cutoffs["test"] - cutoffs["validation"]
    return (dataset.period["last"] - dataset.period["first"]) // 10


def dormancy(dataset: Dataset) -> str:
    """How long an item goes without an event before it counts as dormant: 60 days, or a third of a
    short log. The test period has no say in it."""
    period, cutoffs = dataset.period, dataset.manifest["cutoffs"]
    end = cutoffs["test"] if cutoffs else period["last"]
    return roughly(min(60 * DAY, (end - period["first"]) / 3))


@dataclass(frozen=True)
class Schedule:
    """Evidence is refreshed at `start` and at whole multiples of `every` after it."""

    start: int
    every: int
    rebuild_every: int  # for kinds that cannot be added to; at least `every`
    pace: int = DAY  # the log's

    @classmethod
    def of(cls, dataset: Dataset, given: str | None) -> Self | None:
        """`given` is the text of --refresh-every. None if the protocol has no refreshes."""
        if not dataset.protocol.is_replay:
            if given:
                raise InputError("--refresh-every needs a dataset from `prepare --split replay`")
            return None
        if not (every := parse_duration(given) if given else pace(dataset)):
            raise InputError(f"--refresh-every {given!r:.40} must be {EXPECTED}")
        start = dataset.cutoffs["validation"]
        moments = (dataset.period["last"] - start) // every
        if moments > limits.REFRESH_MOMENTS:
            raise InputError(
                f"--refresh-every {format_duration(every)} gives {moments:,} refreshes and the "
                f"limit is {limits.REFRESH_MOMENTS:,}; choose a longer interval"
            )
        return cls.every_so_often(dataset, every)

    @classmethod
    def every_so_often(cls, dataset: Dataset, every: int) -> Self:
        """Rebuilds come at the log's own pace at most, and the more rarely the larger it is."""
        events, usual = dataset.manifest["replay"]["earlier_events"], pace(dataset)
        rebuilds = max(
            min(_MOST, _EVENTS_RECOUNTED / events), min(_FEWEST, _MOST_RECOUNTED / events), 1
        )
        lag = usual * math.ceil(validation_period(dataset) / rebuilds / usual)
        return cls(first_refresh(dataset), every, max(every, lag), usual)

    def moments(self, times: np.ndarray) -> np.ndarray:
        """The latest refresh at or before each time."""
        return times - (times - self.start) % self.every

    def last_rebuild(self, moment: int) -> int:
        return moment - (moment - self.start) % self.rebuild_every
