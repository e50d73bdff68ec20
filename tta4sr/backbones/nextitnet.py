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

# A distance -> the tokens that have one that far before them in their sequence, and those tokens.
PairsAt = Callable[[int], tuple[Tensor, Tensor]]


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
        return self.output(self._convolve(tokens, layout))

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        if self.pad is None:
            return self.output(self._convolve(tokens, layout)[layout.last])
        last = []
        for rows, _ in padded_chunks(tokens, layout, self.pad, self.window, left=False):
            padded = Layout.uniform(len(rows), self.window, rows.device)
            last.append(self._convolve(rows.flatten(0, 1), padded)[padded.last])
        return self.output(torch.cat(last))

    def _convolve(self, tokens: Tensor, layout: Layout) -> Tensor:
        @cache
        def pairs_at(distance: int) -> tuple[Tensor, Tensor]:
            later = np.flatnonzero(layout.steps >= distance)
            return layout.to_device(later), layout.to_device(later - distance)

        for block in self.blocks:
            tokens = block(tokens, pairs_at)
        return tokens


class Block(nn.Module):
    def __init__(self, width: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.first = CausalLayer(width, kernel, dilation)
        self.second = CausalLayer(width, kernel, 2 * dilation)

    def forward(self, tokens: Tensor, pairs_at: PairsAt) -> Tensor:
        return self.second(self.first(tokens, pairs_at), pairs_at) + tokens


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

    def forward(self, tokens: Tensor, pairs_at: PairsAt) -> Tensor:
        current, *earlier = self.weight.unbind()
        output = torch.addmm(self.bias, tokens, current)
        for steps, tap in enumerate(earlier, 1):
            targets, sources = pairs_at(steps * self.dilation)
            if len(targets):
                output.index_add_(0, targets, tokens.index_select(0, sources) @ tap)
        return self.norm(output).relu_()
