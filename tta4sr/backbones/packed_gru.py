"""A GRU without biases, over sequences stored end to end without padding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from tta4sr.backbones.gru_gradient import GRULayer
from tta4sr.backbones.layout import Layout
from tta4sr.sequences import BLANK

SHARED_STEPS = 3  # longer prefixes are rarely equal
FEWEST_TO_SHARE = 64  # sequences; with fewer, finding equal prefixes does not pay


class PackedGRU(nn.GRU):
    def __init__(self, width: int, hidden: int, depth: int) -> None:
        super().__init__(width, hidden, depth, bias=False)
        for weight in self.parameters():
            nn.init.xavier_uniform_(weight)

    def states(self, tokens: Tensor, layout: Layout, initial: Tensor | None = None) -> Tensor:
        """[tokens, width] -> [tokens, hidden]. `initial` is [depth, sequences, hidden]."""
        order, active = step_order(layout)
        rows = tokens.index_select(0, order)
        if tokens.is_cpu and torch.is_grad_enabled():
            # Faster than torch's packed GRU, which fills a gradient of the whole input each step.
            starts = self._starts(tokens, layout, initial)
            for start, (input_map, state_map) in zip(starts, self.all_weights, strict=True):
                rows = GRULayer.apply(rows @ input_map.T, start, state_map, active)
            return rows.index_select(0, order.argsort())
        packed = PackedSequence(rows, torch.tensor(active))
        output, _ = self(packed, None if initial is None else initial.flip(1))
        return torch.empty_like(output.data).index_copy(0, order, output.data)

    def final(self, tokens: Tensor, layout: Layout, initial: Tensor | None = None) -> Tensor:
        """[sequences, hidden]: the last state only, updated in place, so without gradients.

        Equally long sequences must have equal `initial` states.
        """
        order, active = step_order(layout)
        steps = order.split(active)
        states = self._starts(tokens, layout, initial)
        if layout.items is not None and tokens.is_cpu and len(layout) >= FEWEST_TO_SHARE:
            self._run_prefixes(tokens, layout, layout.items, steps[:SHARED_STEPS], states)
            steps = steps[SHARED_STEPS:]
        for indices in steps:
            self._step(tokens.index_select(0, indices), states[:, : len(indices)])
        return states[-1].flip(0)

    def _run_prefixes(
        self, tokens: Tensor, layout: Layout, items: Tensor, steps: Sequence[Tensor], states: Tensor
    ) -> None:
        """Run the first steps once per distinct prefix: a history's views often begin alike.

        SASRec's kernel finds prefixes of any length, but only among neighbours, and needs Numba.
        """
        counts = torch.tensor([count for count, _ in reversed(layout.groups)])
        nodes, tree = torch.repeat_interleave(counts), states[:, counts.cumsum(0) - 1]
        for indices, continuing in zip(steps, [*map(len, steps[1:]), 0], strict=True):
            keys = (nodes[: len(indices)] << 32) + (items[indices] - BLANK)
            keys, nodes = keys.unique(return_inverse=True)
            inputs = tokens.index_select(0, torch.empty_like(keys).scatter_(0, nodes, indices))
            tree = self._step(inputs, tree, keys >> 32)
            states[:, continuing : len(indices)] = tree.index_select(1, nodes[continuing:])

    def _step(self, inputs: Tensor, before: Tensor, parents: Tensor | None = None) -> Tensor:
        """Advance the states `before` in place, or with `parents` a copy of those rows of them.

        The same cell as GRULayer's, which also has to keep every gate for the gradient.
        """
        cut = 2 * self.hidden_size
        after = before if parents is None else before.index_select(1, parents)
        for old, state, (input_map, state_map) in zip(before, after, self.all_weights, strict=True):
            gates, new = old @ state_map[:cut].T, old @ state_map[cut:].T
            if parents is not None:
                gates, new = gates.index_select(0, parents), new.index_select(0, parents)
            reset, update = gates.addmm_(inputs, input_map[:cut].T).sigmoid_().chunk(2, 1)
            new.mul_(reset).addmm_(inputs, input_map[cut:].T).tanh_()
            inputs = torch.lerp(new, state, update, out=state)
        return after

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
