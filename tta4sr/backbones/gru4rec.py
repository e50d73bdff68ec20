"""GRU4Rec. Hidasi et al., "Session-based Recommendations with Recurrent Neural Networks", 2016."""

from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr.backbones.base import BuiltIn, parameter
from tta4sr.backbones.layers import PackedGRU, linear
from tta4sr.backbones.layout import Layout

if TYPE_CHECKING:
    from tta4sr.kernels.prefixes import TreeEncoder


class GRU4Rec(BuiltIn):
    """With `left_padded`, the GRU starts from its state after the pad tokens before a history."""

    causal = True
    depth: int = 1
    hidden: int = 128
    dropout: float = 0.3
    left_padded: bool = False

    def add_layers(self) -> None:
        self.pad = parameter(self.width) if self.left_padded else None
        self.gru = PackedGRU(self.width, self.hidden, self.depth)
        self.output = linear(self.hidden, self.width)
        self._after_pads: Tensor | None = None  # cached by `_padded_states`

    def states(self, tokens: Tensor, layout: Layout) -> Tensor:
        tokens = F.dropout(tokens, self.dropout, self.training)
        return self.output(self.gru.states(tokens, layout, self._initial(layout)))

    def for_kernels(self) -> "TreeEncoder":
        from tta4sr.kernels.gru4rec import CompiledGRU4Rec

        return CompiledGRU4Rec(self.gru, self.output, self._padded_states())

    def train(self, mode: bool = True) -> Self:
        self._after_pads = None  # the weights may have changed
        return super().train(mode)

    def _initial(self, layout: Layout) -> Tensor | None:
        """[depth, sequences, hidden]: the state after the padding of each sequence."""
        if (table := self._padded_states()) is None:
            return None
        return table.index_select(1, layout.to_device(self.window - layout.lengths))

    def _padded_states(self) -> Tensor | None:
        """[depth, window, hidden]: the state after each number of pad tokens."""
        if self.pad is None:
            return None
        is_frozen = not self.training and not torch.is_grad_enabled()
        table = self._after_pads if is_frozen else None
        if table is None:
            states = [self.pad.new_zeros(self.depth, self.hidden)]
            for _ in range(self.window - 1):
                states.append(self.gru(self.pad[None], states[-1])[1])
            table = torch.stack(states, 1)
            self._after_pads = table if is_frozen else None
        return table
