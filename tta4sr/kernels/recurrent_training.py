"""One layer of a GRU without biases, and its gradient, for training.

Rows are tokens, ordered by time step and then longest sequence first. Step t has `active[t]` of
them. The gates have torch's names: reset, update and new. `d_x` is the loss's derivative by x.
The state's size is a multiple of LANES, and the maps are laid out by `pack`.
"""

import numpy as np
from numpy import ndarray

from tta4sr.kernels.activations import sigmoid
from tta4sr.kernels.compiling import kernel
from tta4sr.kernels.products import aligned, multiply
from tta4sr.kernels.vectors import LANES, load, store


@kernel
def advance(
    from_input: ndarray, initial: ndarray, state_map: ndarray, active: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """The state after each token, the state before it, and its gates, which `retrace` needs."""
    rows, size = len(from_input), initial.shape[1]
    states, before, gates = aligned(rows, size), aligned(rows, size), aligned(rows, 4 * size)
    from_state, zeros = aligned(active[0], 3 * size), np.zeros((1, 3 * size), np.float32)
    latest, first = initial, 0
    for count in active:
        multiply(latest, state_map, zeros, from_state[:count], np.int64(0))
        for own in range(count):
            row = first + own
            for at in range(0, size, LANES):
                second, third = at + size, at + 2 * size
                state, recalled = load(latest, own, at), load(from_state, own, third)
                reset = sigmoid(load(from_input, row, at) + load(from_state, own, at))
                update = sigmoid(load(from_input, row, second) + load(from_state, own, second))
                new = 2 * sigmoid(2 * (load(from_input, row, third) + reset * recalled)) - 1  # tanh
                store(states, row, at, new + update * (state - new))
                store(before, row, at, state)
                store(gates, row, at, reset)
                store(gates, row, second, update)
                store(gates, row, third, new)
                store(gates, row, third + size, recalled)
        latest = states[first : first + count]
        first += count
    return states, before, gates


@kernel
def retrace(
    d_states: ndarray, before: ndarray, gates: ndarray, transposed_map: ndarray, active: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """The derivatives by the inputs' and the states' shares of the gates, and by `initial`."""
    rows, size = d_states.shape
    d_from_input, d_from_state = aligned(rows, 3 * size), aligned(rows, 3 * size)
    carried = np.zeros((active[0], size), np.float32)  # what later steps add to each `d_state`
    first = rows
    for count in active[::-1]:
        first -= count
        for own in range(count):
            row = first + own
            for at in range(0, size, LANES):
                second, third = at + size, at + 2 * size
                reset, update = load(gates, row, at), load(gates, row, second)
                new, recalled = load(gates, row, third), load(gates, row, third + size)
                d_state = load(d_states, row, at) + load(carried, own, at)
                d_new = d_state * (1 - update) * (1 - new * new)
                d_reset = d_new * recalled * reset * (1 - reset)
                d_update = d_state * (load(before, row, at) - new) * update * (1 - update)
                store(d_from_input, row, at, d_reset)
                store(d_from_input, row, second, d_update)
                store(d_from_input, row, third, d_new)
                store(d_from_state, row, at, d_reset)
                store(d_from_state, row, second, d_update)
                store(d_from_state, row, third, d_new * reset)
                store(carried, own, at, d_state * update)
        running = carried[:count]
        multiply(d_from_state[first:], transposed_map, running, running, np.int64(0))
    return d_from_input, d_from_state, carried
