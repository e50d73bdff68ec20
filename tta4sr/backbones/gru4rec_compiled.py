"""GRU4Rec's inference on a CPU, with the kernels."""

import numpy as np
from numpy import ndarray
from torch import Tensor, nn

from tta4sr.backbones.kernel_layers import Embed, Linear, as_rows, widened
from tta4sr.kernels.prefixes import Tree, number_distinct
from tta4sr.kernels.recurrent import run_gru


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
