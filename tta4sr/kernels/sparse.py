"""Votes, and other terms that touch few of a user's items. `torch_ops` says what a vote is.

Every kernel here rounds an item's score alike, so a gathered score equals that of its tile.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from tta4sr.core.sequences import PAD
from tta4sr.kernels.compiling import PANEL, helper, kernel
from tta4sr.kernels.products import aligned
from tta4sr.kernels.torch_ops import LOG, ROOT
from tta4sr.kernels.vectors import (
    clamp,
    filled_panel,
    load_edge,
    load_panel,
    log,
    multiply_add,
    root,
    store,
    store_edge,
)

Ballots = tuple[ndarray, ndarray, ndarray, ndarray]  # voters, shares, neighbours and strengths
# [users, n] items, of which PAD is none, [users, n] values and [n] weights. In the order of the
# columns, an item's score gains its value times the weight.
Entries = tuple[ndarray, ndarray, ndarray]


@kernel
def add_votes(tile: ndarray, start: int, weight: float, ballots: Ballots, shape: int) -> None:
    width = tile.shape[1]
    sums = aligned(1, width + PANEL + 1)
    sums[:] = 0
    for row in range(len(tile)):
        _sum_votes(sums, start, width, ballots, row)
        for at in range(0, width, PANEL):
            votes = _shaped(load_panel(sums, 0, at), shape)
            store(sums, 0, at, filled_panel(0))
            if at + PANEL <= width:  # without AVX-512, a store at an edge is several times slower
                store(tile, row, at, multiply_add(weight, votes, load_panel(tile, row, at)))
            else:
                store_edge(tile, row, at, multiply_add(weight, votes, load_edge(tile, row, at)))


@kernel
def add_votes_at(
    out: ndarray, items: ndarray, size: int, weight: float, ballots: Ballots, shape: int
) -> None:
    """For [users, n] chosen `items` of a catalogue of this `size`."""
    sums, chosen = aligned(1, size + PANEL + 1), aligned(1, items.shape[1])
    for row in range(len(out)):
        for item in items[row]:  # the other sums are never read
            sums[0, item] = 0
        _sum_votes(sums, 0, size, ballots, row)
        for place, item in enumerate(items[row]):
            chosen[0, place] = sums[0, item]
        for at in range(0, items.shape[1], PANEL):
            votes = _shaped(load_edge(chosen, 0, at), shape)
            store_edge(out, row, at, multiply_add(weight, votes, load_edge(out, row, at)))


@kernel
def voted(size: int, ballots: Ballots, shape: int) -> tuple[ndarray, ndarray]:
    """Each user's items that have a vote, with PAD after them, and their scores."""
    voters, shares, neighbours, strengths = ballots
    room = len(voters), min(voters.shape[1] * neighbours.shape[1], size) + 1
    items, values = np.full(room, PAD, np.int32), np.zeros(room, np.float32)
    sums, most = np.zeros((1, size + PANEL + 1), np.float32), 0
    for row in range(len(voters)):
        _sum_votes(sums, 0, size, ballots, row)
        count = np.uint64(0)
        for place, voter in enumerate(voters[row]):
            for slot in range(np.uint64(neighbours.shape[1] if shares[row, place] else 0)):
                if strengths[voter, slot]:
                    item = _column(neighbours[voter, slot], size)
                    items[row, count], values[row, count] = item, sums[0, item]
                    count += np.uint64((sums[0, item] != 0) & (item < size))
                    sums[0, item] = 0
        items[row, count], most = PAD, max(most, int(np.int64(count)))
        for at in range(0, np.int64(count), PANEL):
            store_edge(values, row, at, _shaped(load_edge(values, row, at), shape))
    return items[:, :most], values[:, :most]


@helper
def _sum_votes(sums: ndarray, start: int, width: int, ballots: Ballots, row: int) -> None:
    """Add one user's votes for the items from `start`. The last of `sums` takes all others."""
    voters, shares, neighbours, strengths = ballots
    for place in range(voters.shape[1]):
        voter, share = voters[row, place], shares[row, place]
        for slot in range(np.uint64(neighbours.shape[1] if share else 0)):
            if strengths[voter, slot]:  # a short row is padded, and adding to one cell is slow
                column = _column(neighbours[voter, slot] - start, width)
                sums[0, column] += strengths[voter, slot] * share


@helper
def _column(wanted: int, width: int) -> np.uint64:
    """One past all panels, if it is outside. A negative column is a huge one."""
    return np.uint64(wanted if np.uint64(wanted) < np.uint64(width) else width + PANEL)


@helper
def _shaped(votes: Any, shape: int) -> Any:
    if shape == ROOT:
        return root(votes)
    return log(votes + 1) if shape == LOG else clamp(votes, 0, 1)


@kernel
def add_entries(tile: ndarray, start: int, entries: Entries) -> None:
    items, values, weights = entries
    for row in range(len(tile)):
        for place in range(items.shape[1]):
            column = np.uint64(items[row, place] - start)
            if column < np.uint64(tile.shape[1]):
                tile[row, column] += weights[place] * values[row, place]


@kernel
def add_entries_at(
    out: ndarray, chosen: ndarray, offsets: ndarray, size: int, entries: Entries
) -> None:
    """`chosen` holds each user's items from their offset on, and `out` their scores."""
    items, values, weights = entries
    whole = aligned(1, size)  # only the chosen are ever read
    for row in range(len(items)):
        own = range(offsets[row], offsets[row + 1])
        if len(own):
            for at in own:
                whole[0, chosen[at]] = out[at]
            add_entries(whole, 0, (items[row : row + 1], values[row : row + 1], weights))
            for at in own:
                out[at] = whole[0, chosen[at]]
