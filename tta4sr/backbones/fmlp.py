"""FMLP-Rec. Zhou et al., "Filter-enhanced MLP is All You Need for Sequential Recommendation",
WWW 2022."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from tta4sr.backbones.base import INIT_STD, BuiltIn
from tta4sr.backbones.layers import FeedForward, drop
from tta4sr.backbones.layout import Layout
from tta4sr.backbones.padding import padded_chunks


class FMLPRec(BuiltIn):
    """Not causal: a filter mixes the whole window, with its padding on the left."""

    def __init__(
        self,
        items: int,
        width: int = 64,
        window: int = 50,
        depth: int = 2,
        inner: int = 256,
        dropout: float = 0.5,
        eps: float = 1e-12,
    ) -> None:
        super().__init__(locals())
        self.dropout = dropout
        self.pad = nn.Parameter(torch.randn(width) * INIT_STD)
        self.positions = nn.Parameter(torch.randn(window, width) * INIT_STD)
        self.norm = nn.LayerNorm(width, eps)
        self.blocks = nn.ModuleList(Block(width, window, inner, dropout, eps) for _ in range(depth))

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        *inner, final = cast(Iterable[Block], self.blocks)
        kernel = final.last_kernel()
        filtered, last = [], []
        for rows, _ in padded_chunks(tokens, layout, self.pad, self.window, left=True):
            rows = drop(self.norm(rows + self.positions), self.dropout, self.training)
            for block in inner:
                rows = block(rows)
            filtered.append((rows * kernel).sum(1))
            last.append(rows[:, -1].clone())  # a view would keep the whole chunk alive
        return final.finish(torch.cat(filtered), torch.cat(last))


class Block(nn.Module):
    def __init__(self, width: int, window: int, inner: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.window = window
        self.dropout = dropout
        self.filter = nn.Parameter(torch.randn(window // 2 + 1, width, 2) * INIT_STD)  # complex
        self.norm = nn.LayerNorm(width, eps)
        self.feed_forward = FeedForward(width, inner, dropout, eps)

    def forward(self, rows: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(_widened(rows), dim=1) * self._spectrum()
        filtered = torch.fft.irfft(spectrum, self.window, dim=1).to(rows.dtype)
        return self.finish(filtered.flatten(0, 1), rows.flatten(0, 1)).view_as(rows)

    def last_kernel(self) -> Tensor:
        """[window, width]. The filter is a circular convolution, and this gives its last column."""
        return torch.fft.irfft(self._spectrum(), self.window, dim=0).flip(0).to(self.filter.dtype)

    def _spectrum(self) -> Tensor:
        return torch.view_as_complex(_widened(self.filter))

    def finish(self, filtered: Tensor, tokens: Tensor) -> Tensor:
        return self.feed_forward(self.norm(tokens + drop(filtered, self.dropout, self.training)))


def _widened(values: Tensor) -> Tensor:
    """The FFT has no bfloat16."""
    return values.float() if values.dtype == torch.bfloat16 else values
