"""Picks each row's largest entries from a sparse matrix."""

import numpy as np
from numpy import ndarray

from tta4sr.kernels.compiling import kernel


@kernel
def keep_strongest(
    starts: ndarray,
    columns: ndarray,
    values: ndarray,
    row_factors: ndarray,
    column_factors: ndarray,
    rows: ndarray,
    neighbours: ndarray,
    strengths: ndarray,
) -> None:
    """Overwrite these `rows` of the last two arrays. Unused slots get strength 0.

    An entry's strength is its value times both factors. Of equal ones, the lower column stays.
    """
    width = neighbours.shape[1]
    for row in rows:
        own = columns[starts[row] : starts[row + 1]]
        found = np.empty(len(own), np.float32)
        for at in range(len(own)):
            found[at] = values[starts[row] + at] * column_factors[own[at]] * row_factors[row]
        positive, least, ties = found[found > 0], np.float32(0), 0
        if len(positive) > width:
            least = np.partition(positive, len(positive) - width)[len(positive) - width]
            ties = width - np.sum(positive > least)
        neighbours[row], strengths[row], filled = 0, 0, 0
        for at in range(len(own)):
            is_tie = found[at] == least and ties > 0
            if found[at] > least or is_tie:
                neighbours[row, filled], strengths[row, filled] = own[at], found[at]
                filled, ties = filled + 1, ties - is_tie
