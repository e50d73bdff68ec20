"""Finds where a log really starts and ends, so that a wrong clock cannot move its period.

A time is stray if it lies beyond a silence that is unusual for this log, and too few users have
events near it to show that the log went on. Only the log's own times are used, never today's date.
"""

import numpy as np
import polars as pl

from tta4sr.ingest.dates import LATEST, RECENT, SECOND

_DAY = 86_400
_FEWEST_ROWS = 100  # a smaller log has no usual pace to go by
_MOST_STRAYS = 0.1  # as a share of the rows, at each end
_QUIET_WEEKEND = 2.5 * _DAY  # a silence that any log may have
_LONG_AGO = 180 * _DAY
_RECENT_USERS = 20  # a silence is usual if it is no longer than the time that these took to come
# The log goes on after a pause if this many users follow within this time: a small day, a trickle.
_GOES_ON = (3, _DAY), (8, 30 * _DAY)
_PAUSE_PER_USER = 15 * _DAY  # a longer pause takes more users: 24 for a year
_USERS_PER_WRONG_CLOCK = 1000


def real_period(users: np.ndarray, times: np.ndarray) -> tuple[int, int]:
    """The earliest and the latest time that can be believed, in nanoseconds."""
    if len(times) < _FEWEST_ROWS:
        return -LATEST, LATEST
    seconds = times // SECOND
    sample = seconds[:: 1 + len(seconds) // 100_000]
    early, late = np.quantile(sample, [_MOST_STRAYS, 1 - _MOST_STRAYS], method="nearest")
    if late < RECENT[0]:  # counters, not dates
        return -LATEST, LATEST
    days = (pl.Series(seconds) // _DAY).unique().sort().to_numpy() * _DAY
    steps = np.diff(days[(days > early - _DAY) & (days <= late)])
    step = np.quantile(steps, 0.9) if len(steps) else 0  # a week, if the dates are weekly
    silence = max(_QUIET_WEEKEND, 1.25 * step)
    end = _end(users, seconds, days, late, silence)
    # Many logs start slowly, so an early time must be further off than the rest of the log is long.
    start = -_end(users, -seconds, -days[::-1], -early, max(_LONG_AGO, end - early))
    return max(start * SECOND, -LATEST), min((end + 1) * SECOND - 1, LATEST)


def _end(
    users: np.ndarray, seconds: np.ndarray, days: np.ndarray, believed: int, silence: float
) -> int:
    """Follows the log from a time that is `believed` for as far as it goes on."""
    if (last := int(seconds.max())) - believed <= silence:
        return last
    # Each user counts once, by their last event, since one wrong clock can stamp many rows.
    lasts = np.full(users.max() + 1, -LATEST)
    np.maximum.at(lasts, users, seconds)
    lasts = np.sort(lasts[lasts > -LATEST])
    # A very busy log has wrong clocks on every day ahead, so there users count in groups.
    group = 1 + np.unique(lasts // _DAY, return_counts=True)[1].max() // _USERS_PER_WRONG_CLOCK
    lasts = lasts[::-group][::-1]
    reached = int(lasts.searchsorted(believed, "right"))
    lasts = np.insert(lasts, reached, believed)
    gaps = np.diff(lasts)
    while True:  # from one long silence to the next
        reached += int(np.argmax(np.append(gaps[reached:] > silence, True)))
        end, later = lasts[reached], lasts[reached + 1 :]
        if not len(later):
            return last
        recent = np.sort(gaps[max(reached - _RECENT_USERS, 0) : reached])
        usual = recent[:-1].sum()  # without the longest, which may be a pause
        # One or two users who are active every day carry on a quiet log, but not a busy one.
        between = days[(days > end - _DAY) & (days <= later[0])]
        is_unbroken = group == 1 and np.diff(between).max(initial=0) <= silence
        if later[0] - end <= usual or (is_unbroken and (usual > _DAY or len(later) > 2)):
            reached += 1
        elif resumed := _resumption(later, end):
            reached += resumed
        else:  # a user with a stray time may also have had the last real event
            return int(end + max(usual, _DAY // 4))


def _resumption(later: np.ndarray, end: int) -> int:
    """How many of the `later` times lead up to the first sign that the log goes on; else 0."""
    numbers = np.arange(len(later))
    found: list[int] = []
    for users, within in _GOES_ON:
        last = numbers + np.maximum(users, (later - end) // _PAUSE_PER_USER) - 1
        is_close = later[np.minimum(last, len(later) - 1)] - later <= within
        found += last[(last < len(later)) & is_close][:1].tolist()
    return min(found, default=-1) + 1
