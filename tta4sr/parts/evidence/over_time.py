"""A log's counts as they stood at any moment: fading sums, and which items are dormant."""

from collections.abc import Callable

import numpy as np

from tta4sr.parts.evidence.events import Events

_EPOCH = 64  # half-lives. Stored sums grow by at most 2^64 before they are scaled down
_EVENTS_AT_ONCE = 2**18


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


class Activity:
    """Tells whether an item had an event in a span of time."""

    def __init__(self, items: np.ndarray, times: np.ndarray) -> None:
        """One entry of each per event."""
        self._times, ranks = np.unique(times, return_inverse=True)
        self._stride = len(self._times) + 1
        self._keys = np.sort(items.astype(np.int64) * self._stride + ranks)

    def is_dormant(self, items: np.ndarray, moments: np.ndarray | int, span: int) -> np.ndarray:
        """Whether each item had no event in the `span` before its moment. PAD never had one."""
        first, stop = (
            self._keys.searchsorted(items * self._stride + self._times.searchsorted(time))
            for time in (moments - span, moments)
        )
        return first == stop
