"""Layers that several backbones share: linear, feed-forward and a GRU."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from tta4sr.backbones.base import INIT_STD
from tta4sr.backbones.layout import Layout

MOST_ATTENTION_ROWS = 65_535  # sequences in one call of CUDA's attention kernels


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=INIT_STD)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class FeedForward(nn.Module):
    """A post-norm residual block with exact GELU."""

    def __init__(self, width: int, inner: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.expand = linear(width, inner)
        self.contract = linear(inner, width)
        self.norm = nn.LayerNorm(width, eps)
        self.dropout = dropout

    def forward(self, tokens: Tensor) -> Tensor:
        change = self.contract(F.gelu(self.expand(tokens)))
        return self.norm(F.dropout(change, self.dropout, self.training).add_(tokens))


class PackedGRU(nn.GRU):
    """A GRU without biases, over sequences stored end to end without padding."""

    def __init__(self, width: int, hidden: int, depth: int) -> None:
        super().__init__(width, hidden, depth, bias=False)
        for weight in self.parameters():
            nn.init.xavier_uniform_(weight)

    def states(self, tokens: Tensor, layout: Layout, initial: Tensor | None = None) -> Tensor:
        """[tokens, width] -> [tokens, hidden]. `initial` is [depth, sequences, hidden]."""
        order, active = _step_order(layout)
        packed = PackedSequence(tokens.index_select(0, order), torch.tensor(active))
        output, _ = self(packed, None if initial is None else initial.flip(1))
        return torch.empty_like(output.data).index_copy(0, order, output.data)


def _step_order(layout: Layout) -> tuple[Tensor, list[int]]:
    """Token indices by time step, longest sequence first, and how many sequences each step has."""
    lengths = layout.lengths[::-1]
    steps = np.arange(lengths[0])[:, None]
    running = steps < lengths
    order = (layout.ends[::-1] - lengths + steps)[running]
    return layout.to_device(order), running.sum(1).tolist()
