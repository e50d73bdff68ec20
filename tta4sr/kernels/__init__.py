"""Inference and a GRU's training on a CPU, as loops that Numba compiles.

torch makes a pass over memory for each small operation, and its matrix products reach half of what
a core can do at these sizes. Every kernel that scores has a torch equivalent, which serves GPUs
and hosts without Numba. Importing this package does not import Numba.
"""

from importlib.util import find_spec

import torch
from torch import Tensor

INSTALLED = find_spec("numba") is not None


def suit(tensor: Tensor) -> bool:
    return INSTALLED and tensor.is_cpu and tensor.dtype == torch.float32
