"""Layers that several backbones share: linear, feed-forward and a GRU."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from tta4sr.backbones.base import INIT_STD
from tta4sr.backbones.layout import Layout

_CHUNK_ROWS = 512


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
        if tokens.dim() == 2 and tokens.is_cpu and not (self.training or torch.is_grad_enabled()):
            return self.norm(self._add_in_chunks(tokens))
        change = self.contract(F.gelu(self.expand(tokens)))
        return self.norm(F.dropout(change, self.dropout, self.training).add_(tokens))

    def _add_in_chunks(self, tokens: Tensor) -> Tensor:
        """A few rows at a time and in place, so that the wide activations stay in the cache."""
        sums = tokens + self.contract.bias
        expand, contract = self.expand.weight.T, self.contract.weight.T
        for rows, total in zip(tokens.split(_CHUNK_ROWS), sums.split(_CHUNK_ROWS), strict=True):
            total.addmm_(
                torch.ops.aten.gelu_(torch.addmm(self.expand.bias, rows, expand)), contract
            )
        return sums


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

    def final(self, tokens: Tensor, layout: Layout, initial: Tensor | None = None) -> Tensor:
        """[sequences, hidden]: the last state only, updated in place, so without gradients."""
        order, active = _step_order(layout)
        shape = self.num_layers, len(layout), self.hidden_size
        states = tokens.new_zeros(shape) if initial is None else initial.flip(1)  # longest first
        for indices in order.split(active):
            self._step(tokens.index_select(0, indices), states[:, : len(indices)])
        return states[-1].flip(0)

    def _step(self, inputs: Tensor, states: Tensor) -> None:
        cut = 2 * self.hidden_size
        for state, (input_map, state_map) in zip(states, self.all_weights, strict=True):
            gates, new = state @ state_map[:cut].T, state @ state_map[cut:].T
            reset, update = gates.addmm_(inputs, input_map[:cut].T).sigmoid_().chunk(2, 1)
            new.mul_(reset).addmm_(inputs, input_map[cut:].T).tanh_()
            inputs = torch.lerp(new, state, update, out=state)


def _step_order(layout: Layout) -> tuple[Tensor, list[int]]:
    """Token indices by time step, longest sequence first, and how many sequences each step has."""
    lengths = layout.lengths[::-1]
    steps = np.arange(lengths[0])[:, None]
    running = steps < lengths
    order = (layout.ends[::-1] - lengths + steps)[running]
    return layout.to_device(order), running.sum(1).tolist()
