"""What evidence is built from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tta4sr.sequences import PAD


@dataclass(frozen=True, eq=False)
class Events:
    """A log with one entry per event. Each user's events stand together, oldest first."""

    users: np.ndarray  # ascending numbers
    items: np.ndarray  # positions in `item_ids`
    times: np.ndarray | None  # nanoseconds since 1970 UTC; None if the log has no times
    item_ids: list[str]

    @cached_property
    def later(self) -> np.ndarray:
        """For each event, how many more its user has: 0 for the user's latest."""
        return np.bincount(self.users).cumsum()[self.users] - 1 - np.arange(len(self.users))


def known_events(
    users: np.ndarray, items: np.ndarray, times: np.ndarray | None, item_ids: list[str]
) -> Events:
    """Without the events whose item is PAD, because it is not among `item_ids`."""
    known = items != PAD
    return Events(users[known], items[known], None if times is None else times[known], item_ids)
