"""The steps of a causal transformer, over a tree of prefixes.

A node is a distinct prefix, computed once however many sequences begin with it. `nodes[token]` is
the prefix that ends with that token, and `steps[token]` is the token's place in its sequence.
"""

import math

import numpy as np
from numpy import ndarray

from tta4sr.kernels.compiling import kernel

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_NEIGHBOURS = 12  # earlier sequences to compare with: one history's views are adjacent
# The normal CDF is 1/2 + z P(z^2) / Q(z^2) within 1e-7: a minimax fit on |z| <= 5.4.
_LIMIT = np.float32(5.4)
_P = tuple(
    map(np.float32, (6.76245934e-6, 3.73086875e-4, 5.90622049e-3, 0.0548985166, 0.398941715))
)
_Q = tuple(
    map(np.float32, (5.63372421e-7, 1.33875522e-4, 3.04655521e-3, 0.0405324186, 0.304267786))
)


@kernel
def share_prefixes(items: ndarray, lengths: ndarray) -> tuple[ndarray, ndarray]:
    """Each token's node, and each node's first token. Only equally long sequences share nodes."""
    nodes, firsts = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
    start = count = 0
    for sequence in range(len(lengths)):
        length, shared, twin = lengths[sequence], 0, 0
        for back in range(1, min(sequence, _NEIGHBOURS) + 1):
            if lengths[sequence - back] != length:
                break
            other, same = start - back * length, 0
            while same < length and items[other + same] == items[start + same]:
                same += 1
            if same > shared:
                shared, twin = same, other
        for step in range(length):
            if step < shared:
                nodes[start + step] = nodes[twin + step]
            else:
                nodes[start + step], firsts[count] = count, start + step
                count += 1
        start += length
    return nodes, firsts[:count]


@kernel
def add_norm(rows: ndarray, added: ndarray, constants: ndarray, eps: np.float32) -> None:
    """LayerNorm of `rows + added + bias`, in place. `constants` is bias, gain and shift."""
    width = rows.shape[1]
    for row in range(len(rows)):
        mean = squares = _ZERO
        for i in range(width):
            rows[row, i] += added[row, i] + constants[0, i]
            mean += rows[row, i]
        mean /= np.float32(width)
        for i in range(width):
            rows[row, i] -= mean
            squares += rows[row, i] * rows[row, i]
        scale = _ONE / np.sqrt(squares / np.float32(width) + eps)
        for i in range(width):
            rows[row, i] = rows[row, i] * scale * constants[1, i] + constants[2, i]


@kernel
def add_gelu(rows: ndarray, bias: ndarray) -> None:
    for row in range(len(rows)):
        for i in range(len(bias)):
            x = rows[row, i] + bias[i]
            z = min(max(x, -_LIMIT), _LIMIT)
            u = z * z
            p = (((_P[0] * u + _P[1]) * u + _P[2]) * u + _P[3]) * u + _P[4]
            q = ((((_Q[0] * u + _Q[1]) * u + _Q[2]) * u + _Q[3]) * u + _Q[4]) * u + _ONE
            rows[row, i] = x * (_HALF + z * p / q)


@kernel
def attend(
    queries: ndarray,
    bias: ndarray,
    sources: ndarray,
    nodes: ndarray,
    tokens: ndarray,
    steps: ndarray,
    out: ndarray,
) -> None:
    """Row r of `queries`, plus `bias`, attends to the prefix that ends with `tokens[r]`.

    `sources[node]` holds a query, key and value per head, or else one vector that is every key
    and value. Heads have their own axis, because a loop over computed columns would not vectorise.
    """
    (heads, size), is_projected = bias.shape, sources.shape[1] > 1
    weights = np.empty(steps.max() + 1, np.float32)
    query, mixed = np.empty(size, np.float32), np.empty(size, np.float32)
    for row in range(len(tokens)):
        length = steps[tokens[row]] + 1
        start = tokens[row] + 1 - length
        for head in range(heads):
            key, value = (heads + head, 2 * heads + head) if is_projected else (0, 0)
            largest, total = np.float32(-np.inf), _ZERO
            for i in range(size):
                query[i], mixed[i] = queries[row, head, i] + bias[head, i], _ZERO
            for step in range(length):
                node, logit = nodes[start + step], _ZERO
                for i in range(size):
                    logit += query[i] * sources[node, key, i]
                weights[step], largest = logit, max(largest, logit)
            for step in range(length):
                weights[step] = math.exp(weights[step] - largest)
                total += weights[step]
            for step in range(length):
                node, weight = nodes[start + step], weights[step] / total
                for i in range(size):
                    mixed[i] += weight * sources[node, value, i]
            for i in range(size):
                out[row, head, i] = mixed[i]
