"""One GRU layer with its gradient written out, for training on a CPU.

Autograd would spend most of its time on the bookkeeping of fifty small steps. Here a step back is
three operations, and all else is done for every token at once.
"""

from typing import Any

import torch
from torch import Tensor


class GRULayer(torch.autograd.Function):
    """Tokens come step by step, longest sequence first; `active` counts each step's."""

    @staticmethod
    def forward(
        context: Any, from_input: Tensor, initial: Tensor, state_map: Tensor, active: list[int]
    ) -> Tensor:
        size, gates = initial.shape[1], from_input.clone()
        from_state, states = torch.empty_like(gates), gates.new_empty(len(gates), size)
        wholes = [from_state, from_state[:, : 2 * size], from_state[:, 2 * size :]]
        wholes += [gates[:, : 2 * size], *gates.chunk(3, 1), states]
        state, before, weight = initial, [], state_map.T.contiguous()
        for step in zip(*(whole.split(active) for whole in wholes), strict=True):
            mapped, mapped_gates, mapped_fresh, both, reset, update, fresh, after = step
            before.append(state[: len(after)])
            torch.mm(before[-1], weight, out=mapped)
            both.add_(mapped_gates).sigmoid_()
            fresh.addcmul_(reset, mapped_fresh).tanh_()
            state = torch.lerp(fresh, before[-1], update, out=after)
        context.save_for_backward(gates, from_state[:, 2 * size :], torch.cat(before), state_map)
        context.active = active
        return states

    @staticmethod
    def backward(context: Any, by_states: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (gates, mapped_fresh, before, state_map), active = context.saved_tensors, context.active
        reset, update, fresh = gates.chunk(3, 1)
        # How each state moves with the sums that go into its three gates.
        by_fresh = (1 - update).mul_(1 - fresh * fresh)
        by_mapped = by_fresh * reset
        by_reset = (1 - reset).mul_(by_mapped).mul_(mapped_fresh)
        by_update = (before - fresh).mul_(update).mul_(1 - update)
        by_sums = torch.stack([by_reset, by_update, by_mapped], 1)
        totals = torch.cat([by_states.new_zeros(active[0], by_states.shape[1]), by_states])
        by_initial, *steps = totals.split([active[0], *active])
        pieces = [by_initial, *steps[:-1]], steps, by_sums.split(active), update.split(active)
        for earlier, total, sums, kept in reversed(list(zip(*pieces, strict=True))):
            sums.mul_(total[:, None])
            earlier[: len(total)].addcmul_(total, kept).addmm_(sums.flatten(1), state_map)
        by_map = by_sums.flatten(1).T @ before
        torch.mul(by_fresh, totals[active[0] :], out=by_sums[:, 2])
        return by_sums.flatten(1), by_initial, by_map, None
