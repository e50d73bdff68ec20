"""Counter-based randomness: each random number is a hash of an integer key.

Keys are made from (seed, history, view, draw, position), so batch size, sharding, retries and
device cannot change a user's views. Stored policies rely on these exact values.
"""

from typing import Any

import torch
from torch import Tensor

# SplitMix64's constants, as signed integers because torch has no arithmetic on unsigned ones.
GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIER_1 = 0xBF58476D1CE4E5B9 - 2**64
_MULTIPLIER_2 = 0x94D049BB133111EB - 2**64


def mix(keys: Tensor) -> Tensor:
    """Scramble int64 keys: SplitMix64's finaliser, with the signed shifts that torch has."""
    # NumPy has the same operators, with a fifth of the overhead per call.
    return torch.from_numpy(_mix(keys.numpy())) if keys.is_cpu else _mix(keys)


def _mix(keys: Any) -> Any:
    keys = keys ^ (keys >> 30)
    keys *= _MULTIPLIER_1
    keys ^= keys >> 27
    keys *= _MULTIPLIER_2
    keys ^= (keys >> 32) & 0xFFFFFFFF  # into the low bits only, so that every bit stays uniform
    return keys


def unit(bits: Tensor) -> Tensor:
    """Mixed keys as float64 in [0, 1)."""
    return (bits >> 11).double().mul_(2.0**-53).add_(0.5)


def uniform_vectors(keys: Tensor, width: int, low: float, high: float) -> Tensor:
    """[...] keys -> [..., width] uniform in [low, high]. One hash gives four 16-bit values."""
    counters = torch.arange(-(-width // 4), device=keys.device) * GOLDEN
    values = mix(keys[..., None] + counters).view(torch.int16)[..., :width].float()
    step = (high - low) / 2**16
    return values.mul_(step).add_((high + low + step) / 2)
