"""Loops compiled by Numba, for the steps between matrix products on a CPU.

torch makes a pass over memory for each small operation, and those passes cost more than the
products. Every kernel has a torch equivalent, which serves GPUs, small batches and hosts without
Numba. Importing this package does not import Numba.
"""

from importlib.util import find_spec

import torch
from torch import Tensor

INSTALLED = find_spec("numba") is not None
FEWEST_ROWS = 64  # a small request should not wait for the kernels to load


def suit(tensor: Tensor, rows: int) -> bool:
    """Whether to use the kernels for `tensor`, in a batch of that many rows."""
    is_supported = tensor.is_cpu and tensor.dtype == torch.float32 and not torch.is_grad_enabled()
    return INSTALLED and is_supported and rows >= FEWEST_ROWS
