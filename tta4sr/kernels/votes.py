"""Adds a function of each item's summed votes to a tile of scores."""

import numpy as np
from numpy import ndarray

from tta4sr.kernels.activations import log
from tta4sr.kernels.compiling import kernel
from tta4sr.kernels.products import aligned
from tta4sr.kernels.vectors import (
    PANEL,
    filled_panel,
    load_edge,
    load_panel,
    multiply_add,
    root,
    store,
    store_edge,
)


@kernel
def add_votes(
    tile: ndarray,
    start: int,
    weight: float,
    voters: ndarray,
    shares: ndarray,
    neighbours: ndarray,
    strengths: ndarray,
    takes_log: bool,
) -> None:
    """Each of a row's `voters` gives its neighbours their strength times its share. An item scores
    the square root of its sum, or else log(1 + its sum)."""
    width = tile.shape[1]
    sums = aligned(1, width + PANEL + 1)  # the last takes the votes for other tiles
    sums[:] = 0
    for row in range(len(tile)):
        for place in range(voters.shape[1]):
            voter, share = voters[row, place], shares[row, place]
            for slot in range(np.uint64(neighbours.shape[1] if share else 0)):
                column = np.uint64(neighbours[voter, slot] - start)  # before the tile is huge too
                column = column if column < np.uint64(width) else np.uint64(width + PANEL)
                sums[0, column] += strengths[voter, slot] * share
        for at in range(0, width, PANEL):
            votes = load_panel(sums, 0, at)
            shaped = log(votes + 1) if takes_log else root(votes)
            store(sums, 0, at, filled_panel(0))
            shaped = multiply_add(weight, shaped, load_edge(tile, row, at))
            store_edge(tile, row, at, shaped)
