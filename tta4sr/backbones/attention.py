"""Causal self-attention over packed sequences."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.bucketed_attention import BucketedAttention
from tta4sr.backbones.layers import join
from tta4sr.backbones.layout import Layout


def attend(
    tokens: Tensor, layout: Layout, project: nn.Linear, heads: int, dropout: float
) -> Tensor:
    """[tokens, width] -> [tokens, width]. `project` gives queries, keys and values."""
    if dropout or torch.is_grad_enabled():
        return BucketedAttention(layout, heads)(project(tokens), dropout)
    mixed = []
    for group in layout.split(project(tokens).unflatten(1, (3, heads, -1))):
        queries, keys, values = group.permute(2, 0, 3, 1, 4)
        out = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        mixed.append(out.transpose(1, 2).reshape(-1, tokens.shape[1]))
    return join(mixed)


def attend_from_last(
    final: Tensor, tokens: Tensor, layout: Layout, project: nn.Linear, heads: int
) -> Tensor:
    """`attend` for `final`, the last token of each sequence, without dropout.

    With one query, keys and values need not be projected token by token: the key map moves to the
    query, and the value map comes after the weighted sum. The key bias cancels in the softmax.
    """
    query_map, key_map, value_map = project.weight.view(3, heads, -1, tokens.shape[1])
    query_bias, _, value_bias = project.bias.view(3, heads, 1, -1)
    scale = query_map.shape[1] ** -0.5
    stacked = final.expand(heads, -1, -1)
    queries = torch.baddbmm(query_bias, stacked, query_map.mT, beta=scale, alpha=scale)
    probes = torch.bmm(queries, key_map).transpose(0, 1).split([n for n, _ in layout.groups])
    pooled = join([_pool(*pair) for pair in zip(probes, layout.split(tokens), strict=True)])
    return (
        torch.baddbmm(value_bias, pooled.transpose(0, 1), value_map.mT).transpose(0, 1).flatten(1)
    )


def _pool(probes: Tensor, group: Tensor) -> Tensor:
    """[count, heads, width] and [count, length, width] -> [count, heads, width]."""
    return torch.bmm(torch.bmm(probes, group.mT).softmax(2), group)
