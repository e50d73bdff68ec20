"""A bias-free GRU over packed sequences."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from tta4sr.backbones.layout import Layout


class PackedGRU(nn.GRU):
    def __init__(self, width: int, hidden: int, depth: int) -> None:
        super().__init__(width, hidden, depth, bias=False)
        for weight in self.parameters():
            nn.init.xavier_uniform_(weight)

    def states(self, tokens: Tensor, layout: Layout, initial: Tensor | None = None) -> Tensor:
        """[tokens, width] -> [tokens, hidden]. `initial` is [depth, sequences, hidden]."""
        order, active = step_order(layout)
        if tokens.is_cpu and torch.is_grad_enabled():
            output = self._stepwise(tokens.index_select(0, order), active, initial)
            return output.index_select(0, order.argsort())
        packed = PackedSequence(tokens.index_select(0, order), torch.tensor(active))
        output, _ = self(packed, None if initial is None else initial.flip(1))
        return torch.empty_like(output.data).index_copy(0, order, output.data)

    def final(self, tokens: Tensor, layout: Layout, initial: Tensor | None = None) -> Tensor:
        """[sequences, hidden]: the last state only, updated in place, so without gradients."""
        size = self.hidden_size
        order, active = step_order(layout)
        ordered = tokens.index_select(0, order)
        shape = self.num_layers, len(layout), size
        states = tokens.new_zeros(shape) if initial is None else initial.flip(1)
        layers = list(zip(states, self.all_weights, strict=True))
        for inputs in ordered.split(active):
            for state, (input_map, state_map) in layers:
                state = state[: len(inputs)]
                gates = torch.mm(state, state_map.T[:, : 2 * size])
                reset, update = (
                    gates.addmm_(inputs, input_map.T[:, : 2 * size]).sigmoid_().chunk(2, 1)
                )
                fresh = torch.mm(state, state_map.T[:, 2 * size :]).mul_(reset)
                fresh.addmm_(inputs, input_map.T[:, 2 * size :]).tanh_()
                inputs = torch.lerp(fresh, state, update, out=state)
        return states[-1].flip(0)

    def _stepwise(self, tokens: Tensor, active: list[int], initial: Tensor | None) -> Tensor:
        """On a CPU, torch's packed GRU fills a gradient of the whole input at every step."""
        size = self.hidden_size
        for layer, (from_input, from_state) in enumerate(self.all_weights):
            state = tokens.new_zeros(active[0], size) if initial is None else initial[layer].flip(0)
            state_map, states = from_state.T, []
            for step in (tokens @ from_input.T).split(active):
                if len(step) < len(state):
                    state = state[: len(step)]
                gates, fresh = step.split([2 * size, size], 1)
                state_gates, state_fresh = (state @ state_map).split([2 * size, size], 1)
                reset, update = (gates + state_gates).sigmoid_().chunk(2, 1)
                state = torch.addcmul(fresh, reset, state_fresh).tanh_().lerp(state, update)
                states.append(state)
            tokens = torch.cat(states)
        return tokens


def step_order(layout: Layout) -> tuple[Tensor, list[int]]:
    """Token indices step by step, longest sequence first, and how many sequences each step has."""
    lengths = layout.lengths[::-1]
    steps = np.arange(lengths[0])[:, None]
    running = steps < lengths
    order = (layout.ends[::-1] - lengths + steps)[running]
    return layout.to_device(order), running.sum(1).tolist()
