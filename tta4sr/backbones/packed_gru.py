"""A GRU without biases, over sequences stored end to end without padding."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from tta4sr import kernels
from tta4sr.backbones.layout import Layout


class PackedGRU(nn.GRU):
    def __init__(self, width: int, hidden: int, depth: int) -> None:
        super().__init__(width, hidden, depth, bias=False)
        for weight in self.parameters():
            nn.init.xavier_uniform_(weight)

    def states(self, tokens: Tensor, layout: Layout, initial: Tensor | None = None) -> Tensor:
        """[tokens, width] -> [tokens, hidden]. `initial` is [depth, sequences, hidden]."""
        order, active = step_order(layout)
        rows = tokens.index_select(0, order)
        if torch.is_grad_enabled() and kernels.suit(tokens):
            from tta4sr.backbones.gru_gradient import GRULayer  # needs Numba

            # Faster than torch's packed GRU, which fills a gradient of the whole input each step.
            if GRULayer.fits(self.hidden_size):
                starts = self._starts(tokens, layout, initial)
                for start, (input_map, state_map) in zip(starts, self.all_weights, strict=True):
                    rows = GRULayer.apply(rows @ input_map.T, start, state_map, active)
                return rows.index_select(0, order.argsort())
        packed = PackedSequence(rows, torch.tensor(active))
        output, _ = self(packed, None if initial is None else initial.flip(1))
        return torch.empty_like(output.data).index_copy(0, order, output.data)

    def final(self, tokens: Tensor, layout: Layout, initial: Tensor | None = None) -> Tensor:
        """[sequences, hidden]: the last state only, updated in place, so without gradients."""
        order, active = step_order(layout)
        states = self._starts(tokens, layout, initial)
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

    def _starts(self, tokens: Tensor, layout: Layout, initial: Tensor | None) -> Tensor:
        """[depth, sequences, hidden], longest sequence first."""
        shape = self.num_layers, len(layout), self.hidden_size
        return tokens.new_zeros(shape) if initial is None else initial.flip(1)


def step_order(layout: Layout) -> tuple[Tensor, list[int]]:
    """Token indices by time step, longest sequence first, and how many sequences each step has."""
    lengths = layout.lengths[::-1]
    steps = np.arange(lengths[0])[:, None]
    running = steps < lengths
    order = (layout.ends[::-1] - lengths + steps)[running]
    return layout.to_device(order), running.sum(1).tolist()
