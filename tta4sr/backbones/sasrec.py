"""SASRec. Kang and McAuley, "Self-Attentive Sequential Recommendation", ICDM 2018."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr import kernels
from tta4sr.backbones.attention import attend, attend_from_last
from tta4sr.backbones.base import INIT_STD, BuiltIn
from tta4sr.backbones.layers import FeedForward, drop, linear
from tta4sr.backbones.layout import Layout

_FEW_TOKENS = 64  # as in one request, where fewer calls matter more than less arithmetic


class SASRec(BuiltIn):
    causal = True

    def __init__(
        self,
        items: int,
        width: int = 64,
        window: int = 50,
        depth: int = 2,
        heads: int = 2,
        inner: int = 256,
        dropout: float = 0.5,
        eps: float = 1e-12,
        left_padded: bool = True,
    ) -> None:
        super().__init__(
            {"items": items, "width": width, "window": window, "depth": depth, "heads": heads}
            | {"inner": inner, "dropout": dropout, "eps": eps, "left_padded": left_padded}
        )
        self.left_padded = left_padded
        self.dropout = dropout
        self.positions = nn.Parameter(torch.randn(window, width) * INIT_STD)
        self.norm = nn.LayerNorm(width, eps)
        self.blocks = nn.ModuleList(Block(width, heads, inner, dropout, eps) for _ in range(depth))

    def states(self, tokens: Tensor, layout: Layout) -> Tensor:
        tokens = self._place(tokens, layout)
        for block in self.blocks:
            tokens = block(tokens, layout)
        return tokens

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        if not self.training and kernels.suit(tokens, len(layout)):
            from tta4sr.backbones import sasrec_compiled

            return sasrec_compiled.encode(self, tokens, layout)
        tokens = self._place(tokens, layout)
        *inner, final = self.blocks
        for block in inner:
            tokens = block(tokens, layout)
        return cast(Block, final).last(tokens, layout)

    def _place(self, tokens: Tensor, layout: Layout) -> Tensor:
        positions = F.embedding(layout.positions(self.window, self.left_padded), self.positions)
        return drop(self.norm(positions.add_(tokens)), self.dropout, self.training)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, inner: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.project = linear(width, 3 * width)  # queries, keys, values
        self.merge = linear(width, width)
        self.norm = nn.LayerNorm(width, eps)
        self.feed_forward = FeedForward(width, inner, dropout, eps)

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        context = attend(tokens, layout, self.project, self.heads, self.dropout * self.training)
        return self._finish(context, tokens)

    def last(self, tokens: Tensor, layout: Layout) -> Tensor:
        """The output at each sequence's last token only."""
        if self.training:
            return self(tokens, layout)[layout.last]
        final = tokens.index_select(0, layout.last)
        if len(tokens) <= _FEW_TOKENS:
            context = attend(tokens, layout, self.project, self.heads, 0).index_select(
                0, layout.last
            )
        else:
            context = attend_from_last(final, tokens, layout, self.project, self.heads)
        return self._finish(context, final)

    def _finish(self, context: Tensor, tokens: Tensor) -> Tensor:
        change = drop(self.merge(context), self.dropout, self.training)
        return self.feed_forward(self.norm(change.add_(tokens)))
