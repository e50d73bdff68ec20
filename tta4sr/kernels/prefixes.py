"""Encodes views with a causal model, as a tree of their prefixes: each distinct one only once."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy import ndarray
from torch import Tensor

from tta4sr.core.sequences import BLANK, MASK, PAD
from tta4sr.errors import InputError
from tta4sr.kernels.compiling import LANES, kernel, spread
from tta4sr.kernels.products import aligned

Embed = Callable[[ndarray], ndarray]  # places in the views' items -> rows of whole SIMD vectors
DrawNoise = Callable[[slice], ndarray]  # a span of the views' items -> a row of noise for each

_PIECE_TOKENS = 1536  # few enough for the cache
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # an odd multiplier that spreads keys over a hash table


class Tree(NamedTuple):
    """A node is a distinct prefix. Nodes are numbered level by level: by the prefix's length."""

    tokens: ndarray  # where each node's last item is in the views' items
    parents: ndarray  # the prefix without that item, or else -1 - the node's column
    columns: ndarray  # the place of that item in the model's window
    levels: ndarray  # the first node of each level, and then the number of nodes
    finals: ndarray  # the nodes that are whole views
    copies: ndarray  # for each view, its place in `finals`


class TreeEncoder(Protocol):
    """A copy of a causal backbone's weights, which encodes with the kernels."""

    padded_to: int  # the window, if views are padded on the left, or else 0

    def __call__(self, tree: Tree, items: ndarray, embed: Embed) -> ndarray:
        """The states of the tree's finals, perhaps widened. Equal `items` embed alike."""


class CompiledEncoder:
    """Embeds views and has `network` encode them, a cache-sized piece at a time."""

    def __init__(self, network: TreeEncoder, table: Tensor, mask: Tensor, window: int) -> None:
        self.network, self.window, self.width = network, window, table.shape[1]
        self.table = table.detach().contiguous().numpy()
        self.special = np.zeros((-BLANK, self.width), np.float32)
        self.special[MASK] = mask.detach().numpy()

    def __call__(self, views: ndarray, noise: DrawNoise | None) -> tuple[ndarray, ndarray]:
        """[views, width] items -> their states, 0 for an empty view, and their lengths."""
        views = np.ascontiguousarray(views, np.int64)
        if views.shape[1] != 1 or noise:
            return self._encode(views, noise)
        copies, firsts = number_distinct(views[:, 0])  # one-item views also repeat between users
        states, lengths = self._encode(views[firsts], None)
        return states.take(copies, 0), lengths[copies]

    def _encode(self, views: ndarray, noise: DrawNoise | None) -> tuple[ndarray, ndarray]:
        items, lengths = read_views(views, self.window)
        if not len(items):
            raise InputError("every view is empty; one item must survive")
        if items.max() >= len(self.table) or items.min() < BLANK:  # the kernels check no bounds
            raise InputError("a view holds a number that is no item of the model")
        states = np.zeros((len(views), self.width), np.float32)
        (rows,) = lengths.nonzero()
        sizes = lengths[rows]
        ends = sizes.cumsum()

        def encode(bounds: tuple[int, int]) -> None:
            piece = slice(*bounds)
            span = slice(ends[piece.start] - sizes[piece.start], ends[piece.stop - 1])
            states[rows[piece]] = self._piece(items[span], sizes[piece], noise and noise(span))

        if len(items) <= _PIECE_TOKENS:
            encode((0, len(rows)))
        else:
            cuts = ends.searchsorted(range(_PIECE_TOKENS, len(items), _PIECE_TOKENS), "right")
            spread(encode, list(pairwise(dict.fromkeys([0, *cuts.tolist(), len(rows)]))))
        return states, lengths

    def _piece(self, items: ndarray, lengths: ndarray, noise: ndarray | None) -> ndarray:
        """`noise` has a row for each of the views' items."""

        def embedded(places: ndarray) -> ndarray:
            out = aligned(len(places), self.width + -self.width % LANES)
            embed(self.table, self.special, items[places], out)
            if noise is not None:
                out[:, : self.width] += noise.take(places, 0)
            return out

        identities = items if noise is None else np.arange(len(items))  # noisy items all differ
        tree = Tree(*grow(identities, lengths, self.network.padded_to))
        return self.network(tree, identities, embedded).take(tree.copies, 0)[:, : self.width]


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
