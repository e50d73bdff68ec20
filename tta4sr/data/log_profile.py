"""A summary of a log that names no user, and the check of a later export against it.

A healthy export may grow at its end and lose its oldest events, but where it overlaps the earlier
one it holds the same events.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import storage
from tta4sr.core.durations import roughly
from tta4sr.core.ids import WHOLE_FLOAT, folded
from tta4sr.core.kinds import kind_key
from tta4sr.core.sequences import Log
from tta4sr.ingest.dates import format_date

# Shares of the events at which the periods end. The latest events matter most, so theirs are short.
_PERIOD_ENDS = 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.83, 0.9, 0.95, 0.98, 0.995
_BESTSELLERS = 60  # over all periods
_KEPT_EVENTS = 0.9  # of the overlap. The rest allows for deleted accounts and bots
_KEPT_SIZE = 0.7  # of a rolling window's length, or else of its events
_FEW_EVENTS = 20  # a period with fewer is too small to be checked alone
_KEPT_BESTSELLERS = 0.9
_USERS_FACTOR = 1.5
_MANY_ITEMS = 10  # fewer may be a launch that everyone buys
_LATEST_EVENTS = 100  # whose items show whether the newest rows are spelled as the others


@dataclass(frozen=True)
class Period:
    last: int | None  # it holds the times after the previous period's `last`, up to this one
    events: int
    users: int
    bestsellers: dict[str, int]  # a few frequent items, with their events in this period


@dataclass(frozen=True)
class LogSize:
    events: int
    users: int
    first: int | None  # the times of its first and last event, if it has times
    last: int | None


@dataclass(frozen=True)
class LogProfile(LogSize):
    periods: tuple[Period, ...]
    kinds: tuple[str, ...] = ()  # as hashes, since a column taken for kinds may hold anything

    @classmethod
    def of(cls, log: Log, kinds: Iterable[str] = ()) -> Self:
        first, ends = None, list[int | None]([None])
        numbers = np.zeros(len(log.items.values), np.int64)
        if log.times is not None:
            first, ends = int(log.times.min()), [*_period_ends(log.times)]
            numbers = np.searchsorted(np.array(ends), log.times).astype(np.int8)
        events, users = _count(log, numbers, len(ends))
        ids = _plain_ids(log)
        periods, is_named = list[Period](), np.zeros(len(log.item_ids), bool)
        for number in reversed(range(len(ends))):
            counts = (
                np.bincount(log.items.values[numbers == number], minlength=len(is_named))
                * ~is_named
            )
            top = np.argsort(-counts, kind="stable")[: _BESTSELLERS // len(ends)]
            is_named[top := top[counts[top] > 0]] = True
            named = zip(ids.take(top).to_pylist(), counts[top].tolist(), strict=True)
            sizes = int(events[number]), int(users[number])
            periods.insert(0, Period(ends[number], *sizes, dict(named)))
        all_users = np.count_nonzero(log.items.lengths)
        hashes = tuple(sorted(map(_kind_hash, kinds)))
        return cls(len(log.items.values), int(all_users), first, ends[-1], tuple(periods), hashes)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        periods = tuple(Period(**one) for one in fields["periods"])
        size = fields["events"], fields["users"], fields["first"], fields["last"]
        return cls(*size, periods, tuple(fields.get("kinds", ())))

    def had_kind(self, name: str) -> bool:
        return _kind_hash(name) in self.kinds

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def size(self) -> LogSize:
        return LogSize(self.events, self.users, self.first, self.last)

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


def _kind_hash(name: str) -> str:
    return storage.digest(kind_key(name))


def _count(log: Log, periods: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The events and the users of each period. `periods` has each event's number."""
    is_users_first = np.diff(periods, prepend=-1) != 0
    is_users_first[log.items.offsets[:-1][log.items.lengths > 0]] = True
    events, users = periods, periods[is_users_first]
    return np.bincount(events, minlength=size), np.bincount(users, minlength=size)


def _plain_ids(log: Log) -> pa.Array:
    return pc.replace_substring_regex(log.item_ids, WHOLE_FLOAT, r"\1")


def _period_ends(times: np.ndarray) -> list[int]:
    """Each but the last lies between two events, so that rounding a time seldom moves it over."""
    ordered = np.sort(times)
    before = np.unique(ordered[(np.array(_PERIOD_ENDS) * (len(ordered) - 1)).astype(int)])
    before = before[before < ordered[-1]]
    after = ordered[ordered.searchsorted(before, "right")]
    return [*(before + (after - before) // 2).tolist(), int(ordered[-1])]


class Comparison:
    """A log against the profile of an earlier export of it, in the periods that both should hold.

    The log has to reach back to `since`, if that is given, and on to `until`.
    """

    def __init__(
        self, earlier: LogProfile, log: Log, now: LogProfile, since: int | None, until: int | None
    ) -> None:
        self.earlier, self.log, self.now, self.since = earlier, log, now, since
        self.periods, self.starts = list(earlier.periods), list[int | None]([None])
        if log.times is None or earlier.first is None:
            named = {item: n for one in self.periods for item, n in one.bestsellers.items()}
            self.periods = [Period(None, earlier.events, earlier.users, named)]
            self.numbers, self.shared = np.zeros(len(log.items.values), np.int64), [0]
        else:
            ends = np.array([earlier.first - 1, *(period.last for period in self.periods)])
            low = log.times.min() if since is None else since
            high = max(log.times.max(), log.times.max() if until is None else until)
            self.numbers, self.starts = np.searchsorted(ends, log.times) - 1, ends.tolist()
            self.numbers[self.numbers < 0] = len(self.periods)  # outside it, like the later ones
            self.shared = np.flatnonzero((ends[:-1] + 1 >= low) & (ends[1:] <= high)).tolist()
        self.events, self.users = _count(log, self.numbers, len(self.periods) + 1)

    def missing_events(self) -> str | None:
        """Words for what the log lacks, if that is more than a healthy export would."""
        earlier, now = self.earlier, self.now
        is_smaller = now.events < _KEPT_SIZE * earlier.events
        if now.first is None or earlier.first is None:
            return "it is much smaller" if is_smaller else None
        starts_later = self.since is None and 0 not in self.shared and now.first > earlier.first
        if starts_later and is_smaller and now.span < _KEPT_SIZE * earlier.span:
            return f"it covers {roughly(now.span)} in place of {roughly(earlier.span)}"
        alone = [[n] for n in self.shared if self.periods[n].events >= _FEW_EVENTS]
        for numbers, share in (self.shared, _KEPT_EVENTS), *((one, 0.5) for one in alone):
            expected = sum(self.periods[number].events for number in numbers)
            if (found := self.events[numbers].sum()) < share * expected:
                dates = self.starts[numbers[0]], self.periods[numbers[-1]].last
                when = " to ".join(format_date(date or 0)[:10] for date in dates)
                return f"it has {found:,} of the {expected:,} events from {when}"
        return None

    def changed_ids(self) -> str | None:
        """Words for ids that differ, in a log that lacks no events."""
        return self._lost_bestsellers() or self._other_users() or self._respelled_lately()

    def _lost_bestsellers(self) -> str | None:
        ids, lost, named = _plain_ids(self.log), [], 0
        for number in self.shared:
            counts = np.bincount(self.log.items.values[self.numbers == number], minlength=len(ids))
            for item, expected in self.periods[number].bestsellers.items():
                position, named = ids.index(item).as_py(), named + 1
                if position < 0 or counts[position] < expected / 2:
                    lost.append(item)
        if len(lost) <= max(1, (1 - _KEPT_BESTSELLERS) * named):
            return None
        return (
            f"{len(lost)} of {named} bestsellers, such as {lost[0]!r:.60}, have lost their "
            "events, so the item ids or the columns have changed"
        )

    def _other_users(self) -> str | None:
        """More users are no fault if they bring more events, nor more events for the same users."""
        before = np.array([(one.users, one.events) for one in self.periods])[self.shared].sum(0)
        if before[1] < _FEW_EVENTS:
            return None
        users, events = (self.users[self.shared].sum(), self.events[self.shared].sum()) / before
        factors = users, users / events
        if min(factors) < _USERS_FACTOR and max(factors) > 1 / _USERS_FACTOR:
            return None
        return f"its events belong to {users:.2g} times as many users, so that column has changed"

    def _respelled_lately(self) -> str | None:
        """An export that only appends rows keeps the old spelling in the old ones."""
        log, end, last = self.log, self.earlier.last, self.now.last
        if log.times is None or end is None or last is None or last <= end:
            return None
        firsts = np.full(len(log.item_ids), last)
        np.minimum.at(firsts, log.items.values, log.times)
        old, new = (log.item_ids.filter(side).to_pylist() for side in (firsts <= end, firsts > end))
        if not (old and new):
            return None
        spellings = {folded(item): item for item in old}
        twins = [item for item in new if folded(item) in spellings]
        case_matters = len(spellings) < 0.99 * len(old)
        if len(twins) > max(2, len(new) / 10) and not case_matters:
            known = spellings[folded(twins[0])]
            return f"its newest rows have the item {twins[0]!r:.60} in place of {known!r:.60}"
        now, then = (_latest_items(log, moment) for moment in (last, end))
        is_all_new = len(set(now)) >= _MANY_ITEMS and (firsts[now] > end).all()
        turns_over = np.mean(firsts[then] > end - (last - end)) > 0.5  # as a log of news does
        if is_all_new and not turns_over:
            return f"none of its newest rows has a known item; one has {new[0]!r:.60}"
        return None


def _latest_items(log: Log, moment: int) -> np.ndarray:
    items, times = log.items.values, log.clock
    (rows,) = np.nonzero(times <= moment)
    most = min(_LATEST_EVENTS, len(rows))
    return items[rows[np.argpartition(times[rows], -most)[-most:]]]
