"""Tells whether an item had an event in a span of time."""

import numpy as np


class Activity:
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
