"""What a dataset asks a model to predict, and the protocol under which the answers are judged.

A request is a history and the basket of items that came next. Every split yields requests.
An event that is no target, such as a reload or a view among purchases, stands in histories alone.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from tta4sr.core.ids import draws
from tta4sr.core.sequences import PAD, Log, Sequences, seconds_before

Split = Literal["validation", "test"]
PERIODS: tuple[Split, Split] = "validation", "test"
Unit = Literal["users", "requests"]

# Each validation request has a position in [0, 1). A sweep searches on those below this, and holds
# the rest back to check its winner.
SEARCH_SHARE = 0.5


@dataclass(frozen=True)
class Protocol:
    """How a split judges a model. The default is that of `--split last` and `--split time`: a user
    has at most one request in a period, and only the model's items are candidates.

    In a replay each basket is a request, and they come in time order. Evidence follows a
    `Schedule`, and may offer items that the model lacks.
    """

    is_replay: bool = False
    confirm_from: int | None = None  # the time that halves validation; if None, the user id does

    @property
    def unit(self) -> Unit:
        """What metrics are means over, and shards are ranges of."""
        return "requests" if self.is_replay else "users"

    def positions(self, user_ids: list[str], times: np.ndarray, seed: int) -> np.ndarray:
        """Each validation request's position. Within each half the users are in random order."""
        drawn = draws(user_ids, "search", seed)
        if self.confirm_from is None:
            return drawn
        early, late = drawn * SEARCH_SHARE, SEARCH_SHARE + drawn * (1 - SEARCH_SHARE)
        return np.where(times < self.confirm_from, early, late)


@dataclass(frozen=True)
class Requests:
    user_ids: pa.Array
    histories: Sequences
    baskets: Sequences  # each request's targets
    times: np.ndarray  # all 0 if the log had none
    at_refresh: np.ndarray | None = None  # for nightly lists: each history's length at the refresh

    def __len__(self) -> int:
        return len(self.histories)

    @property
    def targets(self) -> np.ndarray:
        """Of all requests, end to end."""
        return self.baskets.values

    @property
    def sizes(self) -> np.ndarray:
        return self.baskets.lengths

    def target_rows(self, rows: np.ndarray) -> np.ndarray:
        """Where the targets of these requests stand in `targets`."""
        return Sequences(np.arange(len(self.targets)), self.baskets.offsets).take(rows).values

    def take(self, rows: np.ndarray) -> Self:
        histories, baskets = self.histories.take(rows), self.baskets.take(rows)
        at_refresh = None if self.at_refresh is None else self.at_refresh[rows]
        return type(self)(
            self.user_ids.take(rows), histories, baskets, self.times[rows], at_refresh
        )

    def translate(self, numbers: np.ndarray) -> Self:
        """Item i becomes `numbers[i]`. If that is PAD, it leaves a history but stays a target."""
        baskets = replace(self.baskets, values=numbers[self.targets])
        return replace(self, histories=self.histories.translate(numbers), baskets=baskets)

    def for_nightly_lists(self) -> Self:
        """As a list that was made at the latest refresh meets them: it knows none of the user's
        later events, and a user who came since has no list, so their targets are misses."""
        assert self.at_refresh is not None
        timeless = self.histories.without_columns({"times"})  # nor at what hour it will be shown
        histories = timeless.slices(np.arange(len(self)), 0, self.at_refresh)
        targets = np.where((self.at_refresh > 0)[self.baskets.owners], self.targets, PAD)
        return replace(self, histories=histories, baskets=replace(self.baskets, values=targets))

    def repeats(self) -> np.ndarray:
        """Whether each target is in its own history."""
        stride = max(self.histories.values.max(initial=0), self.targets.max(initial=0)) + 1
        seen = self.histories.owners * stride + self.histories.values
        return np.isin(self.baskets.owners * stride + self.targets, seen)


@dataclass(frozen=True)
class RequestIndex:
    """Where requests stand in a log. It is small, whereas `Requests` copy each one's history."""

    log: Log
    users: np.ndarray  # rows of the log
    ends: np.ndarray  # how many of the user's events are the history
    baskets: Sequences
    without_history: int = 0  # further requests, which are left out

    @classmethod
    def of(
        cls, log: Log, starts: dict[Split, np.ndarray], split: Split, protocol: Protocol
    ) -> Self:
        """`starts` has the position at which each period begins, for each user.

        No event of the period is in the history of a target that has the same time.
        """
        first = starts[split].astype(np.int64)
        stops = (log.items.lengths if split == "test" else starts["test"]).clip(min=first)
        timed = log.items.with_columns(time=log.clock)
        period = timed.slices(np.arange(len(first)), first, stops)
        owners, targets = period.owners, np.flatnonzero(is_target(period))
        if not protocol.is_replay:  # only each user's first
            targets = targets[np.diff(owners[targets], prepend=-1) != 0]
        opens = opens_request(owners, period.columns["time"])
        openings = np.flatnonzero(opens)[opens.cumsum()[targets] - 1]
        openings, sizes = np.unique(openings, return_counts=True)
        users = owners[openings]
        ends = first[users] + openings - period.offsets[users]
        baskets = Sequences.from_lengths(period.values[targets], sizes)
        found = cls(log, users, ends, baskets, int(np.sum(ends == 0))).take(ends > 0)
        return found.take(found.times.argsort(kind="stable")) if protocol.is_replay else found

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray | slice) -> Self:
        baskets = self.baskets.take(np.arange(len(self))[rows])
        return replace(self, users=self.users[rows], ends=self.ends[rows], baskets=baskets)

    @property
    def sizes(self) -> np.ndarray:
        return self.baskets.lengths

    @property
    def firsts(self) -> np.ndarray:
        """The number of the first event after each history, among all events of the log."""
        return self.log.items.offsets[self.users] + self.ends

    @property
    def user_ids(self) -> pa.Array:
        return self.log.user_ids.take(self.users)

    @property
    def times(self) -> np.ndarray:
        return self.log.clock[self.firsts]

    def load(self, refreshes: np.ndarray | None = None) -> Requests:
        """Nightly lists need `refreshes`, the latest one before each request."""
        histories = self.log.items.without_columns({"target"}).slices(self.users, 0, self.ends)
        if self.log.times is not None:
            seconds = seconds_before(self.times.repeat(self.ends), self._history_times().values)
            histories = histories.with_columns(times=seconds)
        at_refresh = None if refreshes is None else self._events_before(refreshes)
        return Requests(self.user_ids, histories, self.baskets, self.times, at_refresh)

    def _events_before(self, moments: np.ndarray) -> np.ndarray:
        """How many events of each history are earlier than its own one of `moments`."""
        times = self._history_times()
        owners = times.owners
        return np.bincount(owners[times.values < moments[owners]], minlength=len(self))

    def _history_times(self) -> Sequences:
        return Sequences(self.log.clock, self.log.items.offsets).slices(self.users, 0, self.ends)


def is_target(events: Sequences) -> np.ndarray:
    """Whether each event is predicted. Without that column, all are."""
    return events.columns.get("target", np.broadcast_to(True, len(events.values)))


def with_targets(events: Sequences, marks: np.ndarray) -> Sequences:
    return events.with_columns(target=marks.astype(bool))


def target_from_end(events: Sequences, place: int, default: np.ndarray | int) -> np.ndarray:
    """The position of each sequence's last target, or for `place` 2 of the one before. A first
    event is no target, since nothing predicts it. `default` is for sequences with too few."""
    targets = np.flatnonzero(is_target(events))
    numbers = targets.searchsorted(events.offsets[1:]) - place
    positions = targets[numbers.clip(min=0)] - events.offsets[:-1]
    return np.where((numbers >= 0) & (positions > 0), positions, default)


def opens_request(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each event, whether it has another user or time than the one before it."""
    return (np.diff(users, prepend=-1) | np.diff(times, prepend=0)) != 0
