"""SASRec's inference on a CPU: matrix products, with compiled kernels between them.

Tokens go through all the blocks in pieces that fit the cache. A prefix that several sequences
share is computed once, as one node of a prefix tree.
"""

from typing import cast

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from tta4sr.backbones.layout import Layout
from tta4sr.backbones.sasrec_block import Block
from tta4sr.kernels import transformer

_PIECE_TOKENS = 1536


def encode(
    layers: nn.ModuleList,
    first_norm: nn.LayerNorm,
    positions: Tensor,
    columns: Tensor,
    tokens: Tensor,
    layout: Layout,
) -> Tensor:
    """Each sequence's last state. `columns` is each token's row in the table `positions`."""
    *inner, last = cast(list[Block], layers)
    blocks = [_InnerBlock(block) for block in inner]
    final, norm = _LastBlock(last), _AddNorm(first_norm)
    items = np.arange(len(tokens)) if layout.items is None else layout.items.numpy()
    pooled, latest = [], []
    for sequences, span in layout.pieces(_PIECE_TOKENS):
        steps = layout.steps[span]
        nodes, firsts = transformer.share_prefixes(items[span], layout.lengths[sequences])
        distinct = torch.from_numpy(firsts + span.start)
        placed = positions.index_select(0, columns.index_select(0, distinct))
        rows = norm(tokens.index_select(0, distinct), placed)
        for block in blocks:
            rows = block.finish(block.attend(rows, nodes, firsts, steps), rows)
        ends = layout.ends[sequences] - (span.start + 1)
        latest.append(rows.index_select(0, torch.from_numpy(nodes[ends])))
        pooled.append(final.attend(latest[-1], rows, nodes, ends, steps))
    contexts, rows_by_piece = (torch.cat(part).split(_PIECE_TOKENS) for part in (pooled, latest))
    return torch.cat(list(map(final.finish, contexts, rows_by_piece)))


class _AddNorm:
    """LayerNorm of `rows + added + bias`, written over `rows`."""

    def __init__(self, norm: nn.LayerNorm, bias: Tensor | None = None) -> None:
        bias = torch.zeros_like(norm.bias) if bias is None else bias
        self.constants = torch.stack([bias, norm.weight, norm.bias]).numpy(), np.float32(norm.eps)

    def __call__(self, rows: Tensor, added: Tensor) -> Tensor:
        transformer.add_norm(rows.numpy(), added.numpy(), *self.constants)
        return rows


class _Block:
    """A block's weights, arranged for the kernels.

    The softmax cancels the key bias. Its weights sum to 1, so the value bias can be added last.
    """

    bias: ndarray  # of the queries, by head
    merge: Tensor

    def __init__(self, block: Block) -> None:
        self.heads, self.width = block.heads, block.merge.in_features
        self.size = self.width // self.heads
        self.queries, self.keys, self.values = block.project.weight.chunk(3)
        query_bias, _, value_bias = block.project.bias.chunk(3)
        self.queries, self.query_bias = (
            part * self.size**-0.5 for part in (self.queries, query_bias)
        )
        self.first_norm = _AddNorm(block.norm, block.merge(value_bias))
        feed = block.feed_forward
        self.expand, self.contract = (
            part.weight.T.contiguous() for part in (feed.expand, feed.contract)
        )
        self.expand_bias = feed.expand.bias.detach().numpy()
        self.second_norm = _AddNorm(feed.norm, feed.contract.bias)

    def _attend(self, queries: ndarray, sources: ndarray, paths: tuple[ndarray, ...]) -> Tensor:
        out = np.empty((len(queries), *self.bias.shape), np.float32)
        transformer.attend(queries, self.bias, sources, *paths, out)
        return torch.from_numpy(out.reshape(len(out), -1))

    def finish(self, context: Tensor, rows: Tensor) -> Tensor:
        rows = self.first_norm(context @ self.merge, rows)
        wide = rows @ self.expand
        transformer.add_gelu(wide.numpy(), self.expand_bias)
        return self.second_norm(wide @ self.contract, rows)


class _InnerBlock(_Block):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.project = torch.cat([self.queries, self.keys, self.values]).T.contiguous()
        self.merge = block.merge.weight.T.contiguous()
        self.bias = self.query_bias.view(self.heads, -1).numpy()

    def attend(self, rows: Tensor, *paths: ndarray) -> Tensor:
        projected = (rows @ self.project).numpy().reshape(len(rows), -1, self.size)
        return self._attend(projected, projected, paths)


class _LastBlock(_Block):
    """Only the last token has a query here, so no token needs projecting to a key or a value:
    the key weights are folded into the query weights, and the value weights into `merge`."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        queries, keys, values, merge = (
            part.unflatten(0, (self.heads, -1))
            for part in (self.queries, self.keys, self.values, block.merge.weight.T)
        )
        self.probe = (keys.mT @ queries).flatten(0, 1).T.contiguous()
        self.bias = (self.query_bias.view(self.heads, 1, -1) @ keys)[:, 0].numpy()
        self.merge = (values.mT @ merge).flatten(0, 1)

    def attend(self, last: Tensor, rows: Tensor, *paths: ndarray) -> Tensor:
        probes = (last @ self.probe).numpy().reshape(len(last), self.heads, -1)
        return self._attend(probes, rows.numpy()[:, None], paths)
