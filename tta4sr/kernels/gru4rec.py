"""GRU4Rec's inference on a CPU, over the nodes of a prefix tree."""

import numpy as np
from numpy import ndarray
from torch import Tensor, nn

from tta4sr.kernels.compiling import LANES, kernel
from tta4sr.kernels.prefixes import Embed, Tree, number_distinct
from tta4sr.kernels.products import Linear, aligned, as_rows, multiply, widened
from tta4sr.kernels.vectors import load, sigmoid, store

_FEW_ROWS = 96  # nodes that advance together, so that their gates stay in the cache


class CompiledGRU4Rec:
    def __init__(self, gru: nn.GRU, output: nn.Linear, after_pads: Tensor | None) -> None:
        """`after_pads` is [depth, window, hidden]: the state after each number of pad tokens."""
        self.padded_to = 0 if after_pads is None else after_pads.shape[1]
        if after_pads is None:
            after_pads = output.weight.new_zeros(gru.num_layers, 1, gru.hidden_size)
        self.layers = [
            (Linear(widened(input_map.T, 3)), Linear(widened(state_map.T, 3)), as_rows(initial))
            for (input_map, state_map), initial in zip(gru.all_weights, after_pads, strict=True)
        ]
        self.output = Linear(output.weight.T, output.bias)

    def __call__(self, tree: Tree, items: ndarray, embed: Embed) -> ndarray:
        picks, firsts = number_distinct(items[tree.tokens])  # an item is projected only once
        rows = embed(tree.tokens[firsts])
        for project, state_map, initial in self.layers:
            rows = run_gru(
                project(rows), picks, tree.parents, tree.levels, initial, state_map.panels
            )
            picks = np.arange(len(rows))
        return self.output(rows.take(tree.finals, 0))


@kernel
def run_gru(
    inputs: ndarray,
    picks: ndarray,
    parents: ndarray,
    levels: ndarray,
    initial: ndarray,
    state_map: ndarray,
) -> ndarray:
    """Each node's state in one layer of a GRU without biases.

    A node's pick of `inputs` is its input's share of the three gates. `initial` has the state
    before each column. Siblings share the product of their parent's state.
    """
    size, width = initial.shape[1], inputs.shape[1]
    states, before = aligned(len(parents), size), aligned(_FEW_ROWS, size)
    gates, zeros = aligned(_FEW_ROWS, width), np.zeros((1, width), np.float32)
    for level in range(len(levels) - 1):
        for first in range(levels[level], levels[level + 1], _FEW_ROWS):
            own = parents[first : min(first + _FEW_ROWS, levels[level + 1])]
            rows, distinct = number_distinct(own)
            for row in range(len(distinct)):
                parent = own[distinct[row]]
                for at in range(0, size, LANES):
                    state = load(states, parent, at) if level else load(initial, -1 - parent, at)
                    store(before, row, at, state)
            multiply(before, state_map, zeros, gates[: len(distinct)], np.int64(0))
            for node in range(first, first + len(own)):
                row, pick = rows[node - first], picks[node]
                for at in range(0, size, LANES):
                    second, third = at + size, at + 2 * size
                    reset = sigmoid(load(inputs, pick, at) + load(gates, row, at))
                    update = sigmoid(load(inputs, pick, second) + load(gates, row, second))
                    new = load(inputs, pick, third) + reset * load(gates, row, third)
                    new = 2 * sigmoid(2 * new) - 1  # tanh
                    store(states, node, at, new + update * (load(before, row, at) - new))
    return states
