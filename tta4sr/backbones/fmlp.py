"""FMLP-Rec. Zhou et al., "Filter-enhanced MLP is All You Need for Sequential Recommendation",
WWW 2022."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.base import BuiltIn, parameter
from tta4sr.backbones.layers import FeedForward
from tta4sr.backbones.layout import Layout, padded_chunks


class FMLPRec(BuiltIn):
    """Not causal: a filter mixes the whole window, with its padding on the left."""

    ends_in_norm = True
    depth: int = 2
    inner: int = 256  # the feed-forward layer's width
    dropout: float = 0.5
    eps: float = 1e-12

    def add_layers(self) -> None:
        self.pad = parameter(self.width)
        self.positions = parameter(self.window, self.width)
        self.norm = nn.LayerNorm(self.width, self.eps)
        sizes = self.width, self.window, self.inner, self.dropout, self.eps
        self.blocks = nn.ModuleList(Block(*sizes) for _ in range(self.depth))

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        *earlier, final = cast(Iterable[Block], self.blocks)
        kernel = final.last_kernel()
        filtered, last = [], []
        for rows, _ in padded_chunks(tokens, layout, self.pad, self.window, left=True):
            rows = F.dropout(self.norm(rows + self.positions), self.dropout, self.training)
            for block in earlier:
                rows = block(rows)
            filtered.append((rows * kernel).sum(1))
            last.append(rows[:, -1].clone())  # a view would keep the whole chunk alive
        return final.finish(torch.cat(filtered), torch.cat(last))


class Block(nn.Module):
    def __init__(self, width: int, window: int, inner: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.window = window
        self.dropout = dropout
        self.filter = parameter(window // 2 + 1, width, 2)  # real and imaginary parts
        self.norm = nn.LayerNorm(width, eps)
        self.feed_forward = FeedForward(width, inner, dropout, eps)

    def forward(self, rows: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(_fft_input(rows), dim=1) * self._spectrum()
        filtered = torch.fft.irfft(spectrum, self.window, dim=1).to(rows.dtype)
        return self.finish(filtered.flatten(0, 1), rows.flatten(0, 1)).view_as(rows)

    def last_kernel(self) -> Tensor:
        """[window, width]: the weight of each position in the filter's output at the last one."""
        return torch.fft.irfft(self._spectrum(), self.window, dim=0).flip(0).to(self.filter.dtype)

    def _spectrum(self) -> Tensor:
        return torch.view_as_complex(_fft_input(self.filter))

    def finish(self, filtered: Tensor, tokens: Tensor) -> Tensor:
        return self.feed_forward(
            self.norm(tokens + F.dropout(filtered, self.dropout, self.training))
        )


def _fft_input(values: Tensor) -> Tensor:
    """The FFT has no bfloat16."""
    return values.float() if values.dtype == torch.bfloat16 else values
