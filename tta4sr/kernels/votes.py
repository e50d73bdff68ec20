"""Adds a function of each item's summed votes to a tile of scores."""

import numpy as np
from numpy import ndarray

from tta4sr.kernels.compiling import kernel


@kernel
def add_votes(
    tile: ndarray,
    start: int,
    weight: float,
    voters: ndarray,
    recency: ndarray,
    neighbours: ndarray,
    strengths: ndarray,
) -> None:
    """Each of a row's `voters` gives its neighbours their strength times its `recency`. An item
    scores the square root of its sum."""
    width, factor = tile.shape[1], np.float32(weight)
    sums = np.empty(width + 1, np.float32)  # the last takes the votes for other tiles
    for row in range(len(tile)):
        sums[:] = 0
        for place in range(voters.shape[1]):
            voter, share = voters[row, place], recency[row, place]
            for slot in range(neighbours.shape[1] if share else 0):
                # Unsigned, so that an item before the tile is also too large.
                column = min(np.uint64(neighbours[voter, slot] - start), np.uint64(width))
                sums[column] += strengths[voter, slot] * share
        for at in range(width):
            tile[row, at] += factor * np.sqrt(sums[at])


@kernel
def add_log_votes(
    tile: ndarray,
    start: int,
    weight: float,
    voters: ndarray,
    recency: ndarray,
    neighbours: ndarray,
    strengths: ndarray,
) -> None:
    """The same with log(1 + the sum). A log is slow, so only items that got a vote are visited."""
    width, factor = tile.shape[1], np.float32(weight)
    sums = np.zeros(width + 1, np.float32)
    voted = np.empty(voters.shape[1] * neighbours.shape[1] + 1, np.uint64)
    for row in range(len(tile)):
        count = 0
        for place in range(voters.shape[1]):
            voter, share = voters[row, place], recency[row, place]
            for slot in range(neighbours.shape[1] if share else 0):
                column = min(np.uint64(neighbours[voter, slot] - start), np.uint64(width))
                voted[count] = column
                count += sums[column] == 0
                sums[column] += strengths[voter, slot] * share
        for column in voted[:count]:
            if column < width:
                tile[row, column] += factor * np.log(np.float32(1) + sums[column])
            sums[column] = 0
