"""The loops of `inference/pruning.py`, which finds top-k lists without scoring every item."""

import numpy as np
from numpy import ndarray

from tta4sr.core.sequences import PAD
from tta4sr.kernels.compiling import kernel
from tta4sr.kernels.products import multiply, pack_rows
from tta4sr.kernels.sparse import Entries

# A bound gains this share of every summand's size, which is far more than rounding can add.
MARGIN = 1e-3
_PIECE = 256  # items that are packed at once
Lists = tuple[ndarray, ndarray]  # each user's best items so far, and their scores


@kernel
def bound_touched(
    entries: Entries, bias: ndarray, blocks: ndarray, products: ndarray
) -> tuple[ndarray, ndarray]:
    """Each user's items that have an entry, once, and a bound on each one's score.

    `products` bounds a user's products in each block, and `blocks` has each item's.
    """
    items, values, weights = entries
    touched, bounds = np.full_like(items, PAD), np.full(items.shape, -np.inf, np.float32)
    places, most = np.zeros(len(bias), np.int32), 0  # of each item in `touched`, from 1
    for row in range(len(items)):
        count = 0
        for at, item in enumerate(items[row]):
            if item != PAD:
                if not places[item]:
                    touched[row, count], bounds[row, count] = item, 0
                    places[item] = count = count + 1
                gain = weights[at] * values[row, at]
                bounds[row, places[item] - 1] += gain * (1 + MARGIN if gain > 0 else 1 - MARGIN)
        for at, item in enumerate(touched[row, :count]):
            bounds[row, at] += bias[item] + products[row, blocks[item]]
            places[item] = 0
        most = max(most, count)
    return touched[:, :most].copy(), bounds[:, :most].copy()


@kernel
def add_products(
    out: ndarray, chosen: ndarray, offsets: ndarray, vectors: ndarray, table: ndarray
) -> None:
    """`chosen` holds each user's items from their offset on, and `out` their scores."""
    for row in range(len(vectors)):
        for first in range(offsets[row], offsets[row + 1], _PIECE):
            own = slice(first, min(first + _PIECE, offsets[row + 1]))
            sums = out[own].reshape(1, -1)
            multiply(vectors[row : row + 1], pack_rows(table, chosen[own]), sums, sums, 0)


@kernel
def offer_chosen(lists: Lists, scores: ndarray, chosen: ndarray, offsets: ndarray) -> None:
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            if scores[at] >= lists[1][row, -1]:
                _insert(lists[0][row], lists[1][row], chosen[at], scores[at])


@kernel
def offer_untouched(
    lists: Lists, rows: ndarray, tile: ndarray, items: ndarray, touched: ndarray
) -> None:
    """The tile has the scores of users `rows` for `items`, but lacks the terms."""
    for place, row in enumerate(rows):
        least, reaching = lists[1][row, -1], np.int32(0)
        for column in range(len(items)):  # this vectorises, and mostly finds none
            reaching = np.int32(reaching + (tile[place, column] >= least))
        for column in range(len(items) if reaching else 0):
            if tile[place, column] >= lists[1][row, -1]:
                item, is_touched = items[column], False
                for at in range(touched.shape[1]):
                    is_touched |= touched[row, at] == item
                if not is_touched:
                    _insert(lists[0][row], lists[1][row], item, tile[place, column])


@kernel
def _insert(items: ndarray, scores: ndarray, item: int, score: float) -> None:
    """Best first, and ties in the items' order. An item may be offered again."""
    place = len(items)
    while place and (score, -item) > (scores[place - 1], -items[place - 1]):
        place -= 1
    if place < len(items) and score > -np.inf and not (place and items[place - 1] == item):
        for later in range(len(items) - 1, place, -1):
            items[later], scores[later] = items[later - 1], scores[later - 1]
        items[place], scores[place] = item, score
