"""Counts the scores in each row that reach the row's threshold, which gives a target's rank."""

import numpy as np

from tta4sr.kernels.compiling import kernel


@kernel
def count_at_least(tile: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    counts = np.empty(len(tile), np.int64)
    for row in range(len(tile)):
        # A float32 count vectorises better, and is exact for rows shorter than 2^24.
        threshold, count = thresholds[row, 0], np.float32(0)
        for column in range(tile.shape[1]):
            count += np.float32(1) if tile[row, column] >= threshold else np.float32(0)
        counts[row] = count
    return counts
