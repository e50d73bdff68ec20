"""SASRec's inference on a CPU, with the kernels."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from tta4sr.backbones.kernel_layers import Embed, Linear, as_rows, widened
from tta4sr.backbones.sasrec_block import Block
from tta4sr.kernels.prefixes import Tree
from tta4sr.kernels.products import aligned
from tta4sr.kernels.transformer import add_norm, attend, finish


class CompiledSASRec:
    def __init__(
        self, blocks: list[Block], norm: nn.LayerNorm, positions: Tensor, left_padded: bool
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

    def __init__(self, block: Block, project: Linear, merge: Tensor) -> None:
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


def _inner_block(block: Block) -> _Block:
    queries, keys, values, bias = _projections(block)
    weight, heads = torch.cat([queries, keys, values]).T, block.heads
    bias = torch.cat([bias, bias.new_zeros(2 * len(bias))])
    project = Linear(widened(weight, 3 * heads), widened(bias, 3 * heads))
    return _Block(block, project, widened(block.merge.weight, heads).T)


def _last_block(block: Block) -> _Block:
    """Only a view's last item has a query here, so no item needs projecting to a key or a value:
    the key weights are folded into the query weights, and the value weights into the merge."""
    queries, keys, values, bias, merge = (
        part.unflatten(0, (block.heads, -1))
        for part in (*_projections(block), block.merge.weight.T)
    )
    probe = widened(queries.mT @ keys).transpose(0, 1).flatten(1)
    project = Linear(probe, widened(bias[:, None] @ keys).flatten())
    return _Block(block, project, widened(merge.mT @ values).mT.flatten(0, 1))


def _projections(block: Block) -> tuple[Tensor, ...]:
    """The weights of queries, keys and values, and the queries' bias. Queries come scaled."""
    queries, keys, values = block.project.weight.chunk(3)
    scale = (len(queries) // block.heads) ** -0.5
    return queries * scale, keys, values, block.project.bias.chunk(3)[0] * scale


def _norm(norm: nn.LayerNorm) -> ndarray:
    shares = torch.full_like(norm.bias, 1 / len(norm.bias))
    return as_rows(torch.stack([norm.weight, norm.bias, shares]))
