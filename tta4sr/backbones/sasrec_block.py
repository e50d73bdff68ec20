"""One of SASRec's transformer blocks, over packed sequences."""

from torch import Tensor, nn

from tta4sr.backbones.attention import attend, attend_from_last
from tta4sr.backbones.layers import FeedForward, drop, linear
from tta4sr.backbones.layout import Layout

_FEW_TOKENS = 64  # as in one request, where fewer calls matter more than less arithmetic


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
