"""Sums over a log's events in which each event is halved per half-life of its age."""

import numpy as np

_EPOCH = 64  # half-lives. Stored sums grow by at most 2^64 before they are scaled down


class FadingSums:
    """One sum per slot, brought to any moment by adding the events since the last one.

    Instead of shrinking every sum at each step, later events are added with larger weights. All
    rescaling is by powers of two, which is exact, so the steps taken to a moment change no bit.
    """

    def __init__(
        self, slots: np.ndarray, times: np.ndarray, weights: np.ndarray, size: int, half_life: int
    ) -> None:
        """One entry of `slots`, `times` and `weights` per event, in time order."""
        self.slots, self.times, self.weights, self.half_life = slots, times, weights, half_life
        self.sums, self.added, self.epoch = np.zeros(size), 0, 0

    def at(self, moment: int) -> tuple[np.ndarray, float]:
        """Sums over the events before `moment`, and the factor that they are to be scaled by."""
        halvings, into_next = divmod(moment, self.half_life)
        stop, epoch = int(self.times.searchsorted(moment)), halvings // _EPOCH * _EPOCH
        if stop < self.added or epoch < self.epoch:  # a replay has started over
            self.sums[:], self.added = 0, 0
        if epoch > self.epoch:
            self.sums *= 2.0 ** (self.epoch - epoch)
        new = slice(self.added, stop)
        whole, rest = np.divmod(self.times[new], self.half_life)
        grown = np.ldexp(self.weights[new] * np.exp2(rest / self.half_life), whole - epoch)
        np.add.at(self.sums, self.slots[new], grown)
        self.added, self.epoch = stop, epoch
        return self.sums, 2.0 ** (epoch - halvings - into_next / self.half_life)

    def values_at(self, moment: int) -> np.ndarray:
        sums, scale = self.at(moment)
        return sums * scale
