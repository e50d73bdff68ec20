"""LightSANs. Fan et al., "Lighter and Better: Low-Rank Decomposed Self-Attention Networks for
Next-Item Recommendation", SIGIR 2021."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.base import BuiltIn, parameter
from tta4sr.backbones.layers import FeedForward, linear
from tta4sr.backbones.layout import Layout, padded_chunks


class LightSANs(BuiltIn):
    """As in RecBole: padded on the right, with no mask and both softmaxes over the queries."""

    ends_in_norm = True
    depth: int = 2
    heads: int = 2
    inner: int = 256  # the feed-forward layer's width
    interests: int = 5  # how many vectors the keys and the values are pooled into
    dropout: float = 0.5
    eps: float = 1e-12

    def add_layers(self) -> None:
        self.pad = parameter(self.width)
        self.positions = parameter(self.window, self.width)
        self.norm = nn.LayerNorm(self.width, self.eps)
        sizes = self.width, self.heads, self.inner, self.interests, self.dropout, self.eps
        self.blocks = nn.ModuleList(Block(*sizes) for _ in range(self.depth))

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        blocks = cast(Iterable[Block], self.blocks)
        *earlier, (final, final_mix) = [(b, b.position_mix(self.positions)) for b in blocks]
        contexts, last = [], []
        for rows, columns in padded_chunks(tokens, layout, self.pad, self.window, left=False):
            rows = F.dropout(self.norm(rows), self.dropout, self.training)
            for block, mix in earlier:
                rows = block(rows, mix)
            contexts.append(final.context_at(rows, final_mix, columns))
            last.append(rows[torch.arange(len(rows), device=rows.device), columns])
        return final.finish(torch.cat(contexts), torch.cat(last))


class Block(nn.Module):
    """Pools items into interests before it projects them, which costs a tenth as much as the
    other order. The result is the same because the pooling weights sum to 1.

    Einsum letters: b sequence, q and s column, d width, h head, e width in a head, k interest.
    """

    def __init__(
        self, width: int, heads: int, inner: int, interests: int, dropout: float, eps: float
    ) -> None:
        super().__init__()
        self.by_head = (heads, width // heads)
        self.dropout = dropout
        self.query = linear(width, width, bias=False)  # a softmax over queries cancels any bias
        self.key = linear(width, width)
        self.value = linear(width, width)
        self.key_pool = nn.Parameter(torch.randn(width, interests))
        self.value_pool = nn.Parameter(torch.randn(width, interests))
        self.position_norm = nn.LayerNorm(width, eps)
        self.position_query = linear(width, width)
        self.position_key = linear(width, width)
        self.merge = linear(width, width)
        self.norm = nn.LayerNorm(width, eps)
        self.feed_forward = FeedForward(width, inner, dropout, eps)

    def position_mix(self, positions: Tensor) -> Tensor:
        """[h, q, s]: how much of column s's value reaches column q, whatever the items are."""
        positions = self.position_norm(positions)
        queries = self.position_query(positions).unflatten(1, self.by_head)
        keys = self.position_key(positions).unflatten(1, self.by_head)
        return (torch.einsum("qhe,she->hqs", queries, keys) / (self.by_head[1] * 2**0.5)).softmax(1)

    def forward(self, rows: Tensor, mix: Tensor) -> Tensor:
        attention, interests = self._attend(rows)
        values = self.value(rows).unflatten(2, self.by_head).transpose(1, 2)
        context = (mix @ values).add_(attention.mT @ interests).transpose(1, 2)
        tokens = rows.flatten(0, 1)
        return self.finish(context.reshape_as(tokens), tokens).view_as(rows)

    def context_at(self, rows: Tensor, mix: Tensor, columns: Tensor) -> Tensor:
        """[b, d]: the attention's result at one column of each row."""
        attention, interests = self._attend(rows)
        attention = attention.take_along_dim(columns[:, None, None, None], 3)
        shares = mix.transpose(0, 1)[columns]
        weight = self.value.weight.unflatten(0, self.by_head)
        from_positions = torch.einsum("bhd,hed->bhe", shares @ rows, weight)
        from_bias = shares.sum(2, keepdim=True) * self.value.bias.view(self.by_head)
        return ((attention * interests).sum(2) + from_positions + from_bias).flatten(1)

    def finish(self, context: Tensor, tokens: Tensor) -> Tensor:
        change = F.dropout(self.merge(context), self.dropout, self.training)
        return self.feed_forward(self.norm(change.add_(tokens)))

    def _attend(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Attention [b, h, k, q], and the pooled values [b, h, k, e]."""
        probes = torch.cat(
            [self.key_pool.T @ self.key.weight, self.value_pool.T @ self.value.weight]
        )
        for_keys, for_values = ((rows @ probes.T).mT.softmax(2) @ rows).chunk(2, 1)
        keys = self.key(for_keys).unflatten(2, self.by_head) / self.by_head[1] ** 0.5
        probes = torch.einsum("bkhe,hed->bhkd", keys, self.query.weight.unflatten(0, self.by_head))
        scores = (probes.flatten(1, 2) @ rows.mT).unflatten(1, probes.shape[1:3])
        values = self.value(for_values).unflatten(2, self.by_head).transpose(1, 2)
        return F.dropout(scores.softmax(3), self.dropout, self.training), values
