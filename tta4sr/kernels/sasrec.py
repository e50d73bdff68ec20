"""SASRec's inference on a CPU, over the nodes of a prefix tree.

Rows and heads are widened with zeros to whole SIMD vectors.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from tta4sr.kernels.compiling import LANES, kernel
from tta4sr.kernels.prefixes import Embed, Tree
from tta4sr.kernels.products import Linear, aligned, as_rows, multiply, widened
from tta4sr.kernels.vectors import exp, filled, gelu, load, store, total

TorchBlock = Any  # a block of `backbones.sasrec`, which this layer may not import
_FEW_ROWS = 48  # go through the feed-forward layer together, and stay in the cache


class CompiledSASRec:
    def __init__(
        self, blocks: list[TorchBlock], norm: nn.LayerNorm, positions: Tensor, left_padded: bool
    ) -> None:
        self.padded_to = len(positions) if left_padded else 0
        self.positions, self.norm, self.eps = as_rows(positions), _norm(norm), float(norm.eps)
        self.inner, self.last = list(map(_inner_block, blocks[:-1])), _last_block(blocks[-1])

    def __call__(self, tree: Tree, items: ndarray, embed: Embed) -> ndarray:
        rows = embed(tree.tokens)
        add_norm(rows, self.positions, tree.columns, self.norm, self.eps)
        for block in self.inner:
            projected = block.project(rows)
            block.update(rows, projected, projected, np.arange(len(rows)), tree)
        finals = rows.take(tree.finals, 0, aligned(len(tree.finals), rows.shape[1]), "clip")
        self.last.update(finals, self.last.project(finals), rows, tree.finals, tree)
        return finals


class _Block:
    """The softmax cancels the key bias. Its weights sum to 1, so the value bias is added last."""

    def __init__(self, block: TorchBlock, project: Linear, merge: Tensor) -> None:
        self.project, self.heads, self.context_width = project, block.heads, len(merge)
        feed, self.eps = block.feed_forward, float(block.norm.eps)
        merged = Linear(merge, block.merge(block.project.bias.chunk(3)[2]))
        expand, contract = (Linear(x.weight.T, x.bias) for x in (feed.expand, feed.contract))
        self.weights = (
            *(merged.panels, merged.bias, _norm(block.norm)),
            *(expand.panels, expand.bias, contract.panels, contract.bias, _norm(feed.norm)),
        )

    def update(
        self, rows: ndarray, queries: ndarray, sources: ndarray, nodes: ndarray, tree: Tree
    ) -> None:
        contexts = aligned(len(rows), self.context_width)
        attend(queries, sources, self.heads, nodes, tree.parents, contexts)
        finish(rows, contexts, self.weights, self.eps)


def _inner_block(block: TorchBlock) -> _Block:
    queries, keys, values, bias = _projections(block)
    weight, heads = torch.cat([queries, keys, values]).T, block.heads
    bias = torch.cat([bias, bias.new_zeros(2 * len(bias))])
    project = Linear(widened(weight, 3 * heads), widened(bias, 3 * heads))
    return _Block(block, project, widened(block.merge.weight, heads).T)


def _last_block(block: TorchBlock) -> _Block:
    """Only a view's last item has a query here, so no item needs projecting to a key or a value:
    the key weights are folded into the query weights, and the value weights into the merge."""
    queries, keys, values, bias, merge = (
        part.unflatten(0, (block.heads, -1))
        for part in (*_projections(block), block.merge.weight.T)
    )
    probe = widened(queries.mT @ keys).transpose(0, 1).flatten(1)
    project = Linear(probe, widened(bias[:, None] @ keys).flatten())
    return _Block(block, project, widened(merge.mT @ values).mT.flatten(0, 1))


def _projections(block: TorchBlock) -> tuple[Tensor, ...]:
    """The weights of queries, keys and values, and the queries' bias. Queries come scaled."""
    queries, keys, values = block.project.weight.chunk(3)
    scale = (len(queries) // block.heads) ** -0.5
    return queries * scale, keys, values, block.project.bias.chunk(3)[0] * scale


def _norm(norm: nn.LayerNorm) -> ndarray:
    shares = torch.full_like(norm.bias, 1 / len(norm.bias))
    return as_rows(torch.stack([norm.weight, norm.bias, shares]))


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
