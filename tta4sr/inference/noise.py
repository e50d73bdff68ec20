"""Draws the noise that an operator asked for. An item's noise depends on its view and its age."""

import torch
from torch import Tensor

from tta4sr.parts.views.batch import Noise
from tta4sr.parts.views.randomness import GOLDEN, uniform_vectors


def item_keys(noise: Noise, views: Tensor, lengths: Tensor, items: int) -> Tensor:
    """Keys for the `items` of these views, end to end. Views are numbered over all users."""
    owners = torch.repeat_interleave(lengths, output_size=items)
    ages = lengths.cumsum(0)[owners] - 1 - torch.arange(items, device=lengths.device)
    return noise.keys.flatten()[views][owners] + ages * (GOLDEN >> 7)


def draw(noise: Noise, keys: Tensor, width: int) -> Tensor:
    return uniform_vectors(keys, width, noise.low, noise.high)
