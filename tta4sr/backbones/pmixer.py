"""SASRec as pmixer/SASRec.pytorch has it, in each of that project's versions."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.base import BuiltIn, parameter
from tta4sr.backbones.card import Variant
from tta4sr.backbones.layers import MOST_ATTENTION_ROWS, linear
from tta4sr.backbones.layout import Layout

_EPS = 1e-8


class PmixerSASRec(BuiltIn):
    """Its attention also sees the padding on a history's left.

    All pad tokens have one state, since they see only each other. So that state is computed once,
    as a last row after the batch's tokens.
    """

    depth: int = 2
    heads: int = 1
    variant: Variant = "post-norm"

    def add_layers(self) -> None:
        self.positions = parameter(self.window, self.width)
        self.pad = parameter(self.width)  # scaled, and with its position
        sizes = self.width, self.heads, self.window, self.variant
        self.blocks = nn.ModuleList(Block(*sizes) for _ in range(self.depth))
        self.norm = nn.LayerNorm(self.width, _EPS)

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        positions = F.embedding(layout.positions(self.window, left_padded=True), self.positions)
        rows = torch.cat([positions.add_(tokens, alpha=self.width**0.5), self.pad[None]])
        for block in self.blocks:
            if self.variant == "zeroed":
                rows[-1] = 0
            rows = block(rows, layout, only_last=block is self.blocks[-1])
        return self.norm(rows)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, window: int, variant: Variant) -> None:
        super().__init__()
        self.heads, self.window, self.variant = heads, window, variant
        self.query, self.key_value = linear(width, width), linear(width, 2 * width)
        self.merge, self.expand, self.contract = (linear(width, width) for _ in range(3))
        self.attention_norm, self.forward_norm = (nn.LayerNorm(width, _EPS) for _ in range(2))

    def forward(self, rows: Tensor, layout: Layout, only_last: bool) -> Tensor:
        """[tokens + 1, width] -> the same, or only a row for each sequence's last token."""
        own = rows[layout.last] if only_last else rows
        if self.variant == "post-norm":
            own = self.attention_norm(own + self._attend(own, rows, layout, only_last))
            return self.forward_norm(own + self._feed(own))
        queries = self.attention_norm(own)
        if self.variant == "pre-norm":
            keys = self.attention_norm(rows) if only_last else queries
            own = own + self._attend(queries, keys, layout, only_last)
            return own + self._feed(self.forward_norm(own))
        own = self.forward_norm(queries + self._attend(queries, rows, layout, only_last))
        return own + self._feed(own)

    def _feed(self, rows: Tensor) -> Tensor:
        return self.contract(self.expand(rows).relu_())

    def _attend(self, asking: Tensor, rows: Tensor, layout: Layout, only_last: bool) -> Tensor:
        queries = self.query(asking).unflatten(1, (self.heads, -1))
        pairs = self.key_value(rows).unflatten(1, (2, self.heads, -1))
        if only_last:
            groups = queries[:, None].split([count for count, _ in layout.groups])
        else:
            groups = tuple(layout.split(queries[:-1]))
        contexts = []
        for group, seen in zip(groups, layout.split(pairs[:-1]), strict=True):
            count, length = seen.shape[:2]
            seen = torch.cat([pairs[-1].expand(count, 1, -1, -1, -1), seen], 1)
            bias = queries.new_full((length, 1 + length), -torch.inf).triu_(2)[-group.shape[1] :]
            # One key stands for all the padding, and weighs as much.
            bias[:, 0] = math.log(self.window - length) if length < self.window else -torch.inf
            pieces = (whole.split(MOST_ATTENTION_ROWS) for whole in (group, seen))
            for some, of_some in zip(*pieces, strict=True):
                keys, values = of_some.permute(2, 0, 3, 1, 4)
                out = F.scaled_dot_product_attention(some.transpose(1, 2), keys, values, bias)
                contexts.append(out.transpose(1, 2).flatten(0, 1))
        contexts += [] if only_last else [pairs[-1:, 1]]  # the padding's context is its own value
        return self.merge(torch.cat(contexts).flatten(1))
