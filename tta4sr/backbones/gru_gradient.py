"""One GRU layer for training on a CPU, with the kernels.

Autograd would spend most of its time on the bookkeeping of fifty small steps.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tta4sr.kernels.products import pack
from tta4sr.kernels.recurrent_training import advance, retrace
from tta4sr.kernels.vectors import LANES


class GRULayer(torch.autograd.Function):
    """Tokens are ordered by time step, longest sequence first. Step t has `active[t]` of them."""

    @staticmethod
    def fits(hidden: int) -> bool:
        return hidden % LANES == 0

    @staticmethod
    def forward(
        ctx: Any, from_input: Tensor, initial: Tensor, state_map: Tensor, active: list[int]
    ) -> Tensor:
        ctx.active = np.array(active)
        states, before, gates = advance(
            _array(from_input), _array(initial), pack(_array(state_map)), ctx.active
        )
        ctx.save_for_backward(torch.from_numpy(before), torch.from_numpy(gates), state_map)
        return torch.from_numpy(states)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        before, gates, state_map = ctx.saved_tensors
        derivatives = retrace(
            _array(d_states), _array(before), _array(gates), pack(_array(state_map).T), ctx.active
        )
        d_from_input, d_from_state, d_initial = map(torch.from_numpy, derivatives)
        return d_from_input, d_initial, d_from_state.T @ before, None


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
