"""The count that ranks a target."""

import numpy as np

from tta4sr.kernels.compiling import kernel


@kernel
def count_at_least(tile: np.ndarray, bars: np.ndarray) -> np.ndarray:
    counts = np.empty(len(tile), np.int64)
    for row in range(len(tile)):
        bar, count = bars[row, 0], np.float32(0)  # floats fill a vector better; a tile is < 2^24
        for column in range(tile.shape[1]):
            count += np.float32(1) if tile[row, column] >= bar else np.float32(0)
        counts[row] = count
    return counts
