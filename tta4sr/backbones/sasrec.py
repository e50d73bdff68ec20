"""SASRec. Kang and McAuley, "Self-Attentive Sequential Recommendation", ICDM 2018."""

from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.base import BuiltIn, parameter
from tta4sr.backbones.layers import MOST_ATTENTION_ROWS, FeedForward, linear
from tta4sr.backbones.layout import Layout

if TYPE_CHECKING:
    from tta4sr.kernels.prefixes import TreeEncoder

_SHORTEST_BUCKET = 4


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
        from tta4sr.kernels.sasrec import CompiledSASRec

        blocks = cast(list[Block], list(self.blocks))
        return CompiledSASRec(blocks, self.norm, self.positions, self.left_padded)

    def _add_positions(self, tokens: Tensor, layout: Layout) -> Tensor:
        positions = F.embedding(layout.positions(self.window, self.left_padded), self.positions)
        return F.dropout(self.norm(positions.add_(tokens)), self.dropout, self.training)


class Block(nn.Module):
    """A transformer block, over sequences stored end to end without padding."""

    def __init__(self, width: int, heads: int, inner: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.project = linear(width, 3 * width)  # queries, keys, values
        self.merge = linear(width, width)
        self.norm = nn.LayerNorm(width, eps)
        self.feed_forward = FeedForward(width, inner, dropout, eps)

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        return self._finish(self._attend(tokens, layout), tokens)

    def last(self, tokens: Tensor, layout: Layout) -> Tensor:
        """The output at each sequence's last token only."""
        context = self._attend(tokens, layout)
        return self._finish(context[layout.last], tokens[layout.last])

    def _attend(self, tokens: Tensor, layout: Layout) -> Tensor:
        """Causal self-attention: [tokens, width] -> [tokens, width]."""
        dropout = self.dropout * self.training
        if dropout or torch.is_grad_enabled():
            return BucketedAttention(layout, self.heads)(self.project(tokens), dropout)
        contexts = []
        for group in layout.split(self.project(tokens).unflatten(1, (3, self.heads, -1))):
            for rows in group.split(MOST_ATTENTION_ROWS):
                out = _causal_attention(*rows.permute(2, 0, 3, 1, 4))
                contexts.append(out.transpose(1, 2).reshape(-1, tokens.shape[1]))
        return torch.cat(contexts)

    def _finish(self, context: Tensor, tokens: Tensor) -> Tensor:
        change = F.dropout(self.merge(context), self.dropout, self.training)
        return self.feed_forward(self.norm(change.add_(tokens)))


def _causal_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """All are [count, heads, length, size]."""
    # A lone token gets all the weight. On CUDA, torch would compile a kernel for that outer
    # product, and a server may have no C compiler.
    if values.shape[2] == 1:
        return values
    return F.scaled_dot_product_attention(queries, keys, values, is_causal=True)


class BucketedAttention:
    """Causal attention for training, where a batch is small and holds many lengths.

    A call per length would spend its time on overhead, so lengths within a factor of two are padded
    into one bucket. The padding is on the right, where the causal mask hides it. `sources` gathers
    the tokens' heads into buckets, and `results` gathers them back.
    """

    def __init__(self, layout: Layout, heads: int) -> None:
        self.heads = heads
        buckets = np.ceil(np.log2(np.maximum(layout.lengths, _SHORTEST_BUCKET)))
        cuts = np.flatnonzero(np.diff(buckets)) + 1
        head = np.arange(heads)[:, None]
        self.lengths: list[int] = []
        sources, results, filled = [], [], 0
        for lengths, ends in zip(
            np.split(layout.lengths, cuts), np.split(layout.ends, cuts), strict=True
        ):
            columns = np.arange(lengths[-1])
            tokens = np.minimum((ends - lengths)[:, None] + columns, ends[:, None] - 1)
            sources += [((tokens[:, None] * 3 + part) * heads + head).ravel() for part in range(3)]
            slots = np.arange(filled, filled + tokens.size * heads).reshape(len(ends), heads, -1)
            results.append(slots.transpose(0, 2, 1)[columns < lengths[:, None]].ravel())
            filled += slots.size
            self.lengths.append(len(columns))
        self.sizes = [len(source) for source in sources]
        self.sources = layout.to_device(np.concatenate(sources))
        self.results = layout.to_device(np.concatenate(results))
        self.future = torch.full((self.lengths[-1],) * 2, -torch.inf, device=layout.device).triu(1)

    def __call__(self, projected: Tensor, dropout: float) -> Tensor:
        """[tokens, 3 width] queries, keys and values -> [tokens, width]."""
        size = projected.shape[1] // (3 * self.heads)
        pieces = projected.view(-1, size).index_select(0, self.sources).split(self.sizes)
        contexts = []
        for number, length in enumerate(self.lengths):
            queries, keys, values = (
                piece.view(-1, length, size) for piece in pieces[3 * number : 3 * number + 3]
            )
            future = self.future[:length, :length].to(projected.dtype)
            scores = torch.baddbmm(future, queries, keys.mT, alpha=size**-0.5)
            contexts.append(F.dropout(scores.softmax(2), dropout).bmm(values).view(-1, size))
        return torch.cat(contexts).index_select(0, self.results).view(len(projected), -1)
