"""A bias-free GRU over packed sequences."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from tta4sr.backbones.gru_gradient import GRULayer
from tta4sr.backbones.layout import Layout
from tta4sr.sequences import BLANK

SHARED_STEPS = 3  # longer prefixes are rarely equal
MANY = 64  # sequences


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
        """[sequences, hidden]: the last state only, updated in place, so without gradients.

        Equally long sequences must have equal `initial` states.
        """
        order, active = step_order(layout)
        steps = order.split(active)
        shape = self.num_layers, len(layout), self.hidden_size
        states = tokens.new_zeros(shape) if initial is None else initial.flip(1)
        if layout.items is not None and tokens.is_cpu and len(layout) >= MANY:
            self._run_prefixes(tokens, layout, layout.items, steps[:SHARED_STEPS], states)
            steps = steps[SHARED_STEPS:]
        for at in steps:
            self._step(tokens.index_select(0, at), states[:, : len(at)])
        return states[-1].flip(0)

    def _run_prefixes(
        self, tokens: Tensor, layout: Layout, items: Tensor, steps: Sequence[Tensor], states: Tensor
    ) -> None:
        """A user's views often begin alike, so the first steps run on the tree of prefixes."""
        counts = torch.tensor([count for count, _ in reversed(layout.groups)])
        nodes, tree = torch.repeat_interleave(counts), states[:, counts.cumsum(0) - 1]
        for at, going_on in zip(steps, [*map(len, steps[1:]), 0], strict=True):
            keys = (nodes[: len(at)] << 32) + (items[at] - BLANK)
            keys, nodes = keys.unique(return_inverse=True)
            inputs = tokens.index_select(0, torch.empty_like(keys).scatter_(0, nodes, at))
            tree = self._step(inputs, tree, keys >> 32)
            states[:, going_on : len(at)] = tree.index_select(1, nodes[going_on:])

    def _step(self, inputs: Tensor, before: Tensor, parents: Tensor | None = None) -> Tensor:
        """[depth, rows, hidden] one step on: in place, or else from each input's parent row."""
        cut = 2 * self.hidden_size
        after = before if parents is None else before.index_select(1, parents)
        for old, state, (input_map, state_map) in zip(before, after, self.all_weights, strict=True):
            gates, fresh = old @ state_map[:cut].T, old @ state_map[cut:].T
            if parents is not None:
                gates, fresh = gates.index_select(0, parents), fresh.index_select(0, parents)
            reset, update = gates.addmm_(inputs, input_map[:cut].T).sigmoid_().chunk(2, 1)
            fresh.mul_(reset).addmm_(inputs, input_map[cut:].T).tanh_()
            inputs = torch.lerp(fresh, state, update, out=state)
        return after

    def _stepwise(self, tokens: Tensor, active: list[int], initial: Tensor | None) -> Tensor:
        """On a CPU, torch's packed GRU fills a gradient of the whole input at every step."""
        shape = self.num_layers, active[0], self.hidden_size
        starts = tokens.new_zeros(shape) if initial is None else initial.flip(1)
        for start, (input_map, state_map) in zip(starts, self.all_weights, strict=True):
            tokens = GRULayer.apply(tokens @ input_map.T, start, state_map, active)
        return tokens


def step_order(layout: Layout) -> tuple[Tensor, list[int]]:
    """Token indices step by step, longest sequence first, and how many sequences each step has."""
    lengths = layout.lengths[::-1]
    steps = np.arange(lengths[0])[:, None]
    running = steps < lengths
    order = (layout.ends[::-1] - lengths + steps)[running]
    return layout.to_device(order), running.sum(1).tolist()
