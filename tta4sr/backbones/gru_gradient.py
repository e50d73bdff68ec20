"""One GRU layer with its gradient written out, for training on a CPU.

Autograd would spend most of its time on the bookkeeping of fifty small steps. Here the backward
pass takes three operations a step, and does the rest for all tokens at once.
"""

from typing import Any

import torch
from torch import Tensor


class GRULayer(torch.autograd.Function):
    """Tokens are ordered by time step, longest sequence first. Step t has `active[t]` of them.

    The gates have torch's names: reset, update and new. `d_x` is a derivative by x.
    """

    @staticmethod
    def forward(
        ctx: Any, from_input: Tensor, initial: Tensor, state_map: Tensor, active: list[int]
    ) -> Tensor:
        size, gates = initial.shape[1], from_input.clone()
        from_state, states = torch.empty_like(gates), gates.new_empty(len(gates), size)
        buffers = [from_state, from_state[:, : 2 * size], from_state[:, 2 * size :]]
        buffers += [gates[:, : 2 * size], *gates.chunk(3, 1), states]
        state, before, weight = initial, [], state_map.T.contiguous()
        for step in zip(*(buffer.split(active) for buffer in buffers), strict=True):
            mapped, mapped_gates, mapped_new, both, reset, update, new, after = step
            before.append(state[: len(after)])
            torch.mm(before[-1], weight, out=mapped)
            both.add_(mapped_gates).sigmoid_()
            new.addcmul_(reset, mapped_new).tanh_()
            state = torch.lerp(new, before[-1], update, out=after)
        ctx.save_for_backward(gates, from_state[:, 2 * size :], torch.cat(before), state_map)
        ctx.active = active
        return states

    @staticmethod
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (gates, mapped_new, before, state_map), active = ctx.saved_tensors, ctx.active
        reset, update, new = gates.chunk(3, 1)
        # The derivatives of each state by the sums that go into its three gates.
        d_new = (1 - update).mul_(1 - new * new)
        d_mapped = d_new * reset
        d_reset = (1 - reset).mul_(d_mapped).mul_(mapped_new)
        d_update = (before - new).mul_(update).mul_(1 - update)
        d_sums = torch.stack([d_reset, d_update, d_mapped], 1)
        totals = torch.cat([d_states.new_zeros(active[0], d_states.shape[1]), d_states])
        d_initial, *steps = totals.split([active[0], *active])
        pieces = [d_initial, *steps[:-1]], steps, d_sums.split(active), update.split(active)
        for earlier, total, sums, kept in reversed(list(zip(*pieces, strict=True))):
            sums.mul_(total[:, None])
            earlier[: len(total)].addcmul_(total, kept).addmm_(sums.flatten(1), state_map)
        d_map = d_sums.flatten(1).T @ before
        torch.mul(d_new, totals[active[0] :], out=d_sums[:, 2])
        return d_sums.flatten(1), d_initial, d_map, None
