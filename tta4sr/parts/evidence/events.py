"""The events that evidence is built from, and their counts as they stood at any moment."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from tta4sr.core.kinds import kind_codes
from tta4sr.data.dataset import ITEM_TABLE_SCHEMA
from tta4sr.errors import InputError

Tables = dict[str, np.ndarray]  # by name, each [items] or [items, width]
VOTERS = "voters"  # in a replay, beside tables of neighbours: the items that their rows are for
_EPOCH = 64  # half-lives. Stored sums grow by at most 2^64 before they are scaled down
_EVENTS_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Events:
    """A log as evidence is counted from it: flat, and in the numbers of the engine's candidates.

    It has one entry per event. Each user's events stand together, oldest first.
    """

    users: np.ndarray  # ascending numbers
    items: np.ndarray  # positions in `item_ids`
    times: np.ndarray | None  # nanoseconds since 1970 UTC; None if the log has no times
    item_ids: list[str]
    until: int | None = None  # the moment that the evidence is for, after every event
    in_model: int | None = None  # the model knows the first so many items; by default all
    # Gives `item_id`, `title`, `description` and `categories` of the items that have any.
    read_item_table: Callable[[], pa.Table] = ITEM_TABLE_SCHEMA.empty_table
    kinds: np.ndarray | None = None  # as `kind_codes`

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
        times, kinds = (None if x is None else x[kept] for x in (self.times, self.kinds))
        return replace(
            self, users=self.users[kept], items=self.items[kept], times=times, kinds=kinds
        )

    def of_kind(self, name: str | None) -> Self:
        """Only the events of this kind, or all for None."""
        if name is None:
            return self
        if self.kinds is None:
            raise InputError(f"evidence that counts {name!r:.60} events needs a log with kinds")
        return self.where(self.kinds == kind_codes([name]))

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


class FadingSums:
    """Arrays of sums in which each event is halved per half-life of its age.

    They are brought to any moment by adding the events since the last one. Instead of shrinking
    every sum at each step, later events are added with larger weights. All rescaling is by powers
    of two, which is exact, so the steps taken to a moment change no bit.
    """

    def __init__(
        self,
        events: Events,
        half_life: int,
        sums: list[np.ndarray],
        add: Callable[[np.ndarray, np.ndarray], None],
    ) -> None:
        """`add` is given some events' numbers and their weights, and adds them to `sums`."""
        self.order, self.times = events.by_time
        self.half_life, self.sums, self.add = half_life, sums, add
        self.added, self.epoch = 0, 0

    def move_to(self, moment: int) -> float:
        """Sum the events before `moment`. Gives the factor that the sums are to be scaled by."""
        halvings, into_next = divmod(moment, self.half_life)
        stop, epoch = int(self.times.searchsorted(moment)), halvings // _EPOCH * _EPOCH
        starts_over = stop < self.added or epoch < self.epoch
        if starts_over or epoch > self.epoch:
            for sums in self.sums:
                sums *= 0 if starts_over else 2.0 ** (self.epoch - epoch)
        for start in range(0 if starts_over else self.added, stop, _EVENTS_AT_ONCE):
            new = slice(start, min(start + _EVENTS_AT_ONCE, stop))
            whole, rest = np.divmod(self.times[new], self.half_life)
            self.add(self.order[new], np.ldexp(np.exp2(rest / self.half_life), whole - epoch))
        self.added, self.epoch = stop, epoch
        return 2.0 ** (epoch - halvings - into_next / self.half_life)
