"""Pieces that several backbones share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.base import INIT_STD


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=INIT_STD)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def drop(values: Tensor, rate: float, training: bool) -> Tensor:
    return F.dropout(values, rate) if training else values


def join(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)


class FeedForward(nn.Module):
    """A post-norm residual block with exact GELU."""

    def __init__(self, width: int, inner: int, dropout: float, eps: float) -> None:
        super().__init__()
        self.expand = linear(width, inner)
        self.contract = linear(inner, width)
        self.norm = nn.LayerNorm(width, eps)
        self.dropout = dropout

    def forward(self, tokens: Tensor) -> Tensor:
        change = self.contract(F.gelu(self.expand(tokens)))
        return self.norm(drop(change, self.dropout, self.training).add_(tokens))
