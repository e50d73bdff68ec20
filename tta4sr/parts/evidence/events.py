"""What evidence is built from, and into."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tta4sr.errors import InputError

Tables = dict[str, np.ndarray]  # by name, each [items] or [items, width]


@dataclass(frozen=True, eq=False)
class Events:
    """A log with one entry per event. Each user's events stand together, oldest first."""

    users: np.ndarray  # ascending numbers
    items: np.ndarray  # positions in `item_ids`
    times: np.ndarray | None  # nanoseconds since 1970 UTC; None if the log has no times
    item_ids: list[str]
    until: int | None = None  # the moment that the evidence is for, after every event
    in_model: int | None = None  # the model knows the first so many items; by default all

    @cached_property
    def later(self) -> np.ndarray:
        """For each event, how many more its user has: 0 for the user's latest."""
        return np.bincount(self.users).cumsum()[self.users] - 1 - np.arange(len(self.users))

    @cached_property
    def by_time(self) -> tuple[np.ndarray, np.ndarray]:
        """The events' numbers in time order, and their times."""
        order = self.clock().argsort(kind="stable")
        return order, self.clock()[order]

    def where(self, kept: np.ndarray) -> Self:
        times = None if self.times is None else self.times[kept]
        return replace(self, users=self.users[kept], items=self.items[kept], times=times)

    def before(self, moment: int) -> Self:
        """The log as it was then, without the new items that had not appeared yet.

        New items must be numbered in the order of their first events.
        """
        earlier = self.where(self.clock() < moment)
        size = max(self.in_model or len(self.item_ids), earlier.items.max(initial=0) + 1)
        return replace(earlier, item_ids=self.item_ids[:size], until=moment)

    def first_times(self) -> np.ndarray:
        """Each item's first event, or the end of time if it has none."""
        firsts = np.full(len(self.item_ids), np.iinfo(np.int64).max)
        np.minimum.at(firsts, self.items, self.clock())
        return firsts

    def clock(self) -> np.ndarray:
        """`times`, for evidence that cannot do without."""
        if self.times is None:
            raise InputError("evidence with a clock needs a log with times")
        return self.times
