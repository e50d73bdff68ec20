"""Pads sequences to the full window, for backbones whose output depends on the padding."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tta4sr.backbones.layout import Layout

# Tokens per chunk. Padding a whole batch could take `window` times its memory, and a small chunk
# stays in the CPU's cache.
_CPU_TOKENS = 3200
_ACCELERATOR_TOKENS = 2**17


def padded_chunks(
    tokens: Tensor, layout: Layout, pad: Tensor, window: int, left: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield [sequences, window, width] rows in order, with the column of each one's last item."""
    columns = layout.positions(window, left)
    sources = torch.full((len(layout), window), len(tokens), device=tokens.device)
    sources[layout.owners, columns] = torch.arange(len(tokens), device=tokens.device)
    vectors = torch.cat([tokens, pad[None]])
    step = max(1, (_CPU_TOKENS if tokens.is_cpu else _ACCELERATOR_TOKENS) // window)
    for chunk, last in zip(sources.split(step), columns[layout.last].split(step), strict=True):
        yield vectors.index_select(0, chunk.flatten()).unflatten(0, chunk.shape), last
