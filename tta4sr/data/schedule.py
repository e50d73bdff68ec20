"""When a replay refreshes its evidence."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tta4sr import limits
from tta4sr.data.dataset import Dataset
from tta4sr.durations import DAY, EXPECTED, HOUR, NEVER, format_duration, parse_duration, roughly
from tta4sr.errors import InputError

_EVENTS_RECOUNTED = 2_000_000  # per validation period, by a kind that has to be built again
_FEWEST = 4  # rebuilds per validation period, or weights would be tuned on stale tables


def pace(dataset: Dataset) -> int:
    """The default time between refreshes: a day, or an hour for a log that moves fast."""
    return DAY if validation_period(dataset) >= 7 * DAY else HOUR


def validation_period(dataset: Dataset) -> int:
    """Its length. A log that is split by position gets a tenth of its own."""
    if cutoffs := dataset.manifest["cutoffs"]:
        return cutoffs["test"] - cutoffs["validation"]
    return (dataset.manifest["period"]["last"] - dataset.manifest["period"]["first"]) // 10


def dormancy(dataset: Dataset) -> str:
    """How long an item goes without an event before it counts as dormant: 60 days, or a third of a
    short log. The test period has no say in it."""
    period, cutoffs = dataset.manifest["period"], dataset.manifest["cutoffs"]
    end = cutoffs["test"] if cutoffs else period["last"]
    return roughly(min(60 * DAY, (end - period["first"]) / 3))


@dataclass(frozen=True)
class Schedule:
    """Evidence is refreshed at `start` and at whole multiples of `every` after it."""

    start: int
    every: int
    rebuild_every: int  # for kinds that cannot be added to; a multiple of `every`

    @classmethod
    def of(cls, dataset: Dataset, given: str | None) -> Self | None:
        """`given` is the text of --refresh-every. Only a replay dataset has a schedule."""
        if not dataset.is_replay:
            if given:
                raise InputError("--refresh-every needs a dataset from `prepare --split replay`")
            return None
        if not (every := parse_duration(given) if given else pace(dataset)):
            raise InputError(f"--refresh-every {given!r:.40} must be {EXPECTED}")
        start = dataset.manifest["cutoffs"]["validation"]
        moments = (dataset.manifest["period"]["last"] - start) // every
        if moments > limits.REFRESH_MOMENTS:
            raise InputError(
                f"--refresh-every {format_duration(every)} gives {moments:,} refreshes and the "
                f"limit is {limits.REFRESH_MOMENTS:,}; choose a longer interval"
            )
        return cls.every_so_often(dataset, every)

    @classmethod
    def every_so_often(cls, dataset: Dataset, every: int) -> Self:
        """Rebuilds come at the log's own pace at most, and the more rarely the larger it is."""
        rebuilds = max(_EVENTS_RECOUNTED / dataset.manifest["replay"]["earlier_events"], _FEWEST)
        lag = pace(dataset) * math.ceil(validation_period(dataset) / rebuilds / pace(dataset))
        start = dataset.manifest["cutoffs"]["validation"]
        return cls(start, every, min(NEVER, every * -(-lag // every)))

    def moments(self, times: np.ndarray) -> np.ndarray:
        """The latest refresh at or before each time."""
        return times - (times - self.start) % self.every

    def last_rebuild(self, moment: int) -> int:
        return moment - (moment - self.start) % self.rebuild_every
