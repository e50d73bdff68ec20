"""Causal attention for training, where a batch is small and holds many lengths.

A call per length would spend its time on overhead, so lengths within a factor of two are padded
into one bucket. The padding is on the right, where the causal mask hides it.
"""

import numpy as np
import torch
from torch import Tensor

from tta4sr.backbones.layers import drop
from tta4sr.backbones.layout import Layout

SHORTEST_BUCKET = 4


class BucketedAttention:
    """`sources` gathers the tokens' heads into buckets, and `results` gathers them back."""

    def __init__(self, layout: Layout, heads: int) -> None:
        self.heads = heads
        buckets = np.ceil(np.log2(np.maximum(layout.lengths, SHORTEST_BUCKET)))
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
            contexts.append(drop(scores.softmax(2), dropout, True).bmm(values).view(-1, size))
        return torch.cat(contexts).index_select(0, self.results).view(len(projected), -1)
