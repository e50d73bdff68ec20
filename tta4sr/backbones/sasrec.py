"""SASRec. Kang and McAuley, "Self-Attentive Sequential Recommendation", ICDM 2018."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr import kernels
from tta4sr.backbones.base import INIT_STD, BuiltIn
from tta4sr.backbones.layers import drop
from tta4sr.backbones.layout import Layout
from tta4sr.backbones.sasrec_block import Block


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
        super().__init__(locals())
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
            from tta4sr.backbones.sasrec_compiled import encode  # needs Numba

            columns = layout.positions(self.window, self.left_padded)
            return encode(self.blocks, self.norm, self.positions, columns, tokens, layout)
        tokens = self._place(tokens, layout)
        *inner, final = self.blocks
        for block in inner:
            tokens = block(tokens, layout)
        return cast(Block, final).last(tokens, layout)

    def _place(self, tokens: Tensor, layout: Layout) -> Tensor:
        positions = F.embedding(layout.positions(self.window, self.left_padded), self.positions)
        return drop(self.norm(positions.add_(tokens)), self.dropout, self.training)
