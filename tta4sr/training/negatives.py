"""Draws items that a user has not seen, exactly and without retries."""

import numpy as np

from tta4sr.core.sequences import PAD, Sequences


class UnseenItems:
    def __init__(self, histories: Sequences, items: int) -> None:
        self.items = items
        self.stride = items + 1
        seen = np.unique(histories.owners * self.stride + histories.values)
        self.offsets = np.searchsorted(seen, np.arange(len(histories) + 1) * self.stride)
        places = np.arange(len(seen)) - self.offsets[seen // self.stride]
        # For each seen item: user * stride + the number of unseen items below it. Still sorted.
        self.gaps = seen - places

    def draw(self, users: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """One uniform unseen item per entry of `users`; PAD for a user who has seen them all."""
        first = self.offsets[users]
        unseen = self.items - (self.offsets[users + 1] - first)
        drawn = random.integers(np.maximum(unseen, 1))
        skipped = np.searchsorted(self.gaps, users * self.stride + drawn, side="right") - first
        return np.where(unseen > 0, drawn + skipped, PAD)
