"""NextItNet. Yuan et al., "A Simple Convolutional Generative Network for Next Item
Recommendation", WSDM 2019."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from tta4sr.backbones.base import BuiltIn, parameter
from tta4sr.backbones.layers import linear
from tta4sr.backbones.layout import Layout, padded_chunks

# shift(output, tokens, tap, distance) applies one tap (a weight matrix) of a causal convolution:
# it adds `token @ tap` to the row of `output` that is `distance` later in the same sequence.
Shift = Callable[[Tensor, Tensor, Tensor, int], None]


class NextItNet(BuiltIn):
    """With `right_padded` it predicts from the window's last position, as RecBole does."""

    causal = True
    depth: int = 10
    kernel: int = 3
    dilations: Sequence[int] = (1, 4)
    right_padded: bool = False

    def add_layers(self) -> None:
        self.config["dilations"] = list(self.dilations)  # as it comes back from JSON
        # The padded model predicts only after its padding, so no per-token state is a prediction.
        self.causal = not self.right_padded  # type: ignore[misc]
        self.pad = parameter(self.width) if self.right_padded else None
        dilations = [self.dilations[block % len(self.dilations)] for block in range(self.depth)]
        self.blocks = nn.ModuleList(Block(self.width, self.kernel, each) for each in dilations)
        self.output = linear(self.width, self.width)

    def states(self, tokens: Tensor, layout: Layout) -> Tensor:
        return self.output(self._convolve(tokens, _packed_shift(layout)))

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        if self.pad is None:
            return self.output(self._convolve(tokens, _packed_shift(layout))[layout.last])
        last = []
        for rows, _ in padded_chunks(tokens, layout, self.pad, self.window, left=False):
            by_column = self._convolve(rows.transpose(0, 1).flatten(0, 1), _column_shift(len(rows)))
            last.append(by_column[-len(rows) :].clone())  # a view would keep the whole chunk alive
        return self.output(torch.cat(last))

    def _convolve(self, tokens: Tensor, shift: Shift) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens, shift)
        return tokens


class Block(nn.Module):
    def __init__(self, width: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.first = CausalLayer(width, kernel, dilation)
        self.second = CausalLayer(width, kernel, 2 * dilation)

    def forward(self, tokens: Tensor, shift: Shift) -> Tensor:
        return self.second(self.first(tokens, shift), shift) + tokens


class CausalLayer(nn.Module):
    """A dilated convolution, LayerNorm and ReLU. Taps before a sequence's start are skipped."""

    def __init__(self, width: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        bound = (width * kernel) ** -0.5
        # [steps back, input, output]
        self.weight = nn.Parameter(torch.empty(kernel, width, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(width))
        self.norm = nn.LayerNorm(width, 1e-8)

    def forward(self, tokens: Tensor, shift: Shift) -> Tensor:
        current, *earlier = self.weight.unbind()
        output = torch.addmm(self.bias, tokens, current)
        for steps, tap in enumerate(earlier, 1):
            shift(output, tokens, tap, steps * self.dilation)
        return self.norm(output).relu_()


def _packed_shift(layout: Layout) -> Shift:
    """For sequences of any lengths, stored end to end."""

    @cache
    def pairs(distance: int) -> tuple[Tensor, Tensor]:
        targets = np.flatnonzero(layout.steps >= distance)
        return layout.to_device(targets), layout.to_device(targets - distance)

    def shift(output: Tensor, tokens: Tensor, tap: Tensor, distance: int) -> None:
        targets, sources = pairs(distance)
        if len(targets):
            output.index_add_(0, targets, tokens.index_select(0, sources) @ tap)

    return shift


def _column_shift(sequences: int) -> Shift:
    """For equally long sequences stored column by column, where a shift needs no gather."""

    def shift(output: Tensor, tokens: Tensor, tap: Tensor, distance: int) -> None:
        output[distance * sequences :].addmm_(tokens[: -distance * sequences], tap)

    return shift
