"""Layers that several backbones share: linear, dropout and feed-forward."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.base import INIT_STD

_CHUNK_ROWS = 512


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=INIT_STD)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def drop(values: Tensor, rate: float, training: bool) -> Tensor:
    if not (training and rate):
        return values
    if not values.is_cpu:
        return F.dropout(values, rate)
    # torch's dropout draws a random number per element, which takes a fifth of a training step.
    # Here each byte of a 64-bit number decides one element, so the rate is rounded to 256ths.
    cut = min(round(rate * 256), 255)
    words = torch.empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.uint8)[: values.numel()].view(values.shape).to(values.dtype)
    return values * draws.ge_(cut).mul_(256 / (256 - cut))


class FeedForward(nn.Module):
    """A post-norm residual block with exact GELU."""

    def __init__(self, width: int, inner: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.expand = linear(width, inner)
        self.contract = linear(inner, width)
        self.norm = nn.LayerNorm(width, eps)
        self.dropout = dropout

    def forward(self, tokens: Tensor) -> Tensor:
        if tokens.dim() == 2 and tokens.is_cpu and not (self.training or torch.is_grad_enabled()):
            return self.norm(self._add_in_chunks(tokens))
        change = self.contract(F.gelu(self.expand(tokens)))
        return self.norm(drop(change, self.dropout, self.training).add_(tokens))

    def _add_in_chunks(self, tokens: Tensor) -> Tensor:
        """A few rows at a time and in place, so that the wide activations stay in the cache."""
        sums = tokens + self.contract.bias
        expand, contract = self.expand.weight.T, self.contract.weight.T
        for rows, total in zip(tokens.split(_CHUNK_ROWS), sums.split(_CHUNK_ROWS), strict=True):
            total.addmm_(
                torch.ops.aten.gelu_(torch.addmm(self.expand.bias, rows, expand)), contract
            )
        return sums
