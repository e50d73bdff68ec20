"""The requests of a replay. A request is a user and a time at which they have events."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Split = Literal["validation", "test"]
PERIODS: tuple[Split, Split] = "validation", "test"


@dataclass(frozen=True)
class RequestList:
    """In time order. A request's targets are `sizes` events, from number `firsts` on."""

    firsts: np.ndarray
    sizes: np.ndarray
    users: np.ndarray
    times: np.ndarray
    without_history: int  # further requests, which are left out

    def __len__(self) -> int:
        return len(self.firsts)


def opens_request(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each event, whether it has another user or time than the one before it."""
    return (np.diff(users, prepend=-1) | np.diff(times, prepend=0)) != 0


def find_requests(
    users: np.ndarray, times: np.ndarray, cutoffs: dict[str, int], period: Split
) -> RequestList:
    """`users` and `times` are those of every event, sorted by user and then by time."""
    opens_history = np.diff(users, prepend=-1) != 0
    firsts = np.flatnonzero(opens_request(users, times))
    sizes = np.diff(firsts, append=len(users))
    inside = times[firsts] >= cutoffs[period]
    if period == "validation":
        inside &= times[firsts] < cutoffs["test"]
    kept = np.flatnonzero(inside & ~opens_history[firsts])
    kept = kept[times[firsts[kept]].argsort(kind="stable")]
    firsts, left_out = firsts[kept], int(inside.sum()) - len(kept)
    return RequestList(firsts, sizes[kept], users[firsts], times[firsts], left_out)
