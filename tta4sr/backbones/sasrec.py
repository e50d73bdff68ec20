"""SASRec. Kang and McAuley, "Self-Attentive Sequential Recommendation", ICDM 2018."""

from typing import TYPE_CHECKING, cast

from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.base import BuiltIn, parameter
from tta4sr.backbones.layout import Layout
from tta4sr.backbones.sasrec_block import Block

if TYPE_CHECKING:
    from tta4sr.backbones.kernel_layers import TreeEncoder


class SASRec(BuiltIn):
    causal = True
    ends_in_norm = True
    depth: int = 2
    heads: int = 2
    inner: int = 256  # the feed-forward layer's width
    dropout: float = 0.5
    eps: float = 1e-12
    left_padded: bool = True  # the latest item has the last position, else the oldest has the first

    def add_layers(self) -> None:
        self.positions = parameter(self.window, self.width)
        self.norm = nn.LayerNorm(self.width, self.eps)
        sizes = self.width, self.heads, self.inner, self.dropout, self.eps
        self.blocks = nn.ModuleList(Block(*sizes) for _ in range(self.depth))

    def states(self, tokens: Tensor, layout: Layout) -> Tensor:
        tokens = self._add_positions(tokens, layout)
        for block in self.blocks:
            tokens = block(tokens, layout)
        return tokens

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        tokens = self._add_positions(tokens, layout)
        *earlier, final = self.blocks
        for block in earlier:
            tokens = block(tokens, layout)
        return cast(Block, final).last(tokens, layout)

    def for_kernels(self) -> "TreeEncoder":
        from tta4sr.backbones.sasrec_compiled import CompiledSASRec  # needs Numba

        blocks = cast(list[Block], list(self.blocks))
        return CompiledSASRec(blocks, self.norm, self.positions, self.left_padded)

    def _add_positions(self, tokens: Tensor, layout: Layout) -> Tensor:
        positions = F.embedding(layout.positions(self.window, self.left_padded), self.positions)
        return F.dropout(self.norm(positions.add_(tokens)), self.dropout, self.training)
