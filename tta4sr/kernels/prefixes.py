"""Views as a tree of their prefixes, so that a causal model computes each distinct prefix once."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from tta4sr.core.sequences import BLANK, PAD
from tta4sr.kernels.compiling import kernel

_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # an odd multiplier that spreads keys over a hash table


class Tree(NamedTuple):
    """A node is a distinct prefix. Nodes are numbered level by level: by the prefix's length."""

    tokens: ndarray  # where each node's last item is in the views' items
    parents: ndarray  # the prefix without that item, or else -1 - the node's column
    columns: ndarray  # the place of that item in the model's window
    levels: ndarray  # the first node of each level, and then the number of nodes
    finals: ndarray  # the nodes that are whole views
    copies: ndarray  # for each view, its place in `finals`


@kernel
def read_views(views: ndarray, window: int) -> tuple[ndarray, ndarray]:
    """The latest `window` items of each row end to end, without PAD, and how many each row has."""
    items = np.empty(len(views) * min(window, views.shape[1]) + 1, np.int64)
    lengths, end = np.empty(len(views), np.int64), len(items)
    for view in range(len(views) - 1, -1, -1):
        start, column = end, views.shape[1] - 1
        while column >= 0 and start - end < window:
            items[end - 1] = views[view, column]
            end -= views[view, column] != PAD
            column -= 1
        lengths[view] = start - end
    return items[end:], lengths


@kernel
def number_distinct(keys: ndarray) -> tuple[ndarray, ndarray]:
    """For each key the number of its value, counted in order of appearance, and where each value
    first appears."""
    bits = 1
    while 1 << bits < 4 * len(keys):
        bits += 1
    slots = np.zeros(1 << bits, np.int32)  # a value's number + 1
    numbers, firsts, count = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64), 0
    for at in range(len(keys)):
        slot = np.int64(np.uint64(keys[at]) * _SCATTER >> np.uint64(64 - bits))
        while slots[slot] and keys[firsts[slots[slot] - 1]] != keys[at]:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            firsts[count] = at
            slots[slot] = count = count + 1
        numbers[at] = slots[slot] - 1
    return numbers, firsts[:count]


@kernel
def grow(items: ndarray, lengths: ndarray, padded_to: int) -> tuple[ndarray, ...]:
    """The fields of a Tree, from views of at least one item.

    With a `padded_to` above 0, every view ends in the last of so many columns. Only equally long
    ones can then share a prefix.
    """
    views, size = len(lengths), len(items)
    tokens, parents = np.empty(size, np.int64), np.empty(size, np.int64)
    columns, levels = np.empty(size, np.int64), np.empty(size + 1, np.int64)
    reached, starts = np.empty(views, np.int64), np.empty(views, np.int64)
    running, keys, start = np.empty(views, np.int64), np.empty(views, np.int64), 0
    for view in range(views):
        reached[view] = -1 - max(padded_to - lengths[view], 0)
        running[view], starts[view] = view, start
        start += lengths[view]
    step = nodes = levels[0] = 0
    while views:
        for at in range(views):
            keys[at] = (reached[running[at]] << 32) + items[starts[running[at]] + step] - BLANK
        numbers, firsts = number_distinct(keys[:views])
        for number in range(len(firsts)):
            view, node = running[firsts[number]], nodes + number
            tokens[node], parents[node] = starts[view] + step, reached[view]
            columns[node] = max(padded_to - lengths[view], 0) + step
        step, continuing = step + 1, 0
        for at in range(views):
            view = running[continuing] = running[at]
            reached[view] = nodes + numbers[at]
            continuing += lengths[view] > step
        views = continuing
        nodes = levels[step] = nodes + len(firsts)
    copies, firsts = number_distinct(reached)
    for number in range(len(firsts)):
        firsts[number] = reached[firsts[number]]
    return tokens[:nodes], parents[:nodes], columns[:nodes], levels[: step + 1], firsts, copies


@kernel
def embed(table: ndarray, special: ndarray, items: ndarray, out: ndarray) -> None:
    """Write each item's row of `table`, and zeros after it. A negative item is in `special`."""
    for row in range(len(items)):
        item = items[row]
        vector = table[item] if item >= 0 else special[item]
        for i in range(len(vector)):
            out[row, i] = vector[i]
        for i in range(len(vector), out.shape[1]):
            out[row, i] = 0
