"""The steps of a causal transformer, over the nodes of a prefix tree.

Rows and heads are widened with zeros to whole vectors.
"""

import numpy as np
from numpy import ndarray

from tta4sr.kernels.activations import exp, gelu
from tta4sr.kernels.compiling import kernel
from tta4sr.kernels.products import aligned, multiply
from tta4sr.kernels.vectors import LANES, filled, load, store, total

_FEW_ROWS = 48  # go through the feed-forward layer together, and stay in the cache


@kernel
def add_norm(rows: ndarray, added: ndarray, picks: ndarray, norm: ndarray, eps: float) -> None:
    """LayerNorm of each row plus its pick of `added`, in place. Without picks, all add row 0.

    The rows of `norm` are the gain, the shift, and 1 / width in the real columns.
    """
    for row in range(len(rows)):
        pick, sums, squares = picks[row] if len(picks) else 0, filled(0), filled(0)
        for at in range(0, rows.shape[1], LANES):
            value = load(rows, row, at) + load(added, pick, at)
            sums += value * load(norm, 2, at)
            store(rows, row, at, value)
        mean = total(sums)
        for at in range(0, rows.shape[1], LANES):
            value = load(rows, row, at) - mean
            squares += value * value * load(norm, 2, at)
        scale = np.float32(1) / np.sqrt(total(squares) + np.float32(eps))
        for at in range(0, rows.shape[1], LANES):
            value = (load(rows, row, at) - mean) * scale
            store(rows, row, at, value * load(norm, 0, at) + load(norm, 1, at))


@kernel
def attend(
    queries: ndarray, sources: ndarray, heads: int, nodes: ndarray, parents: ndarray, out: ndarray
) -> None:
    """Row r of `queries` attends to the prefix `nodes[r]`.

    A row of `sources` holds its node's queries, keys and values, each by head. If it is only as
    wide as a head, it is the key and the value of every head.
    """
    size = out.shape[1] // heads
    is_projected = sources.shape[1] > size
    path, weights = np.empty(len(parents), np.int64), aligned(heads, len(parents) + LANES)
    for row in range(len(nodes)):
        length, node = 0, nodes[row]
        while node >= 0:
            path[length], node = node, parents[node]
            length += 1
        for head in range(heads):
            key, largest = is_projected * (heads + head) * size, np.float32(-np.inf)
            for at in range(0, length, LANES):
                store(weights, head, at, filled(0))
            for step in range(length):
                products = filled(0)
                for at in range(0, size, LANES):
                    query = load(queries, row, head * size + at)
                    products += query * load(sources, path[step], key + at)
                weights[head, step] = logit = total(products)
                largest = max(largest, logit)
            for at in range(0, length, LANES):
                store(weights, head, at, exp(load(weights, head, at) - largest))
        for head in range(heads):
            value = is_projected * (2 * heads + head) * size
            for at in range(0, size, LANES):
                mixed, whole = filled(0), np.float32(0)
                for step in range(length):
                    mixed += weights[head, step] * load(sources, path[step], value + at)
                    whole += weights[head, step]
                store(out, row, head * size + at, mixed * (np.float32(1) / whole))


@kernel
def finish(rows: ndarray, contexts: ndarray, weights: tuple[ndarray, ...], eps: float) -> None:
    """What follows a block's attention, in place."""
    merge, merge_bias, first_norm, expand, expand_bias, contract, bias, second_norm = weights
    room, no_picks = aligned(_FEW_ROWS, expand_bias.shape[1]), np.empty(0, np.int64)
    for first in range(0, len(rows), _FEW_ROWS):
        some, start = rows[first : first + _FEW_ROWS], np.int64(0)
        wide = room[: len(some)]
        multiply(contexts[first:], merge, some, some, start)
        add_norm(some, merge_bias, no_picks, first_norm, eps)
        multiply(some, expand, expand_bias, wide, start)
        for row in range(len(wide)):
            for at in range(0, wide.shape[1], LANES):
                store(wide, row, at, gelu(load(wide, row, at)))
        multiply(wide, contract, some, some, start)
        add_norm(some, bias, no_picks, second_norm, eps)
