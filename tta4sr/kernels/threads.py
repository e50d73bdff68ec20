"""Runs kernels on as many threads as torch may use. Kernels release Python's lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

import torch

Piece = TypeVar("Piece")


def spread(work: Callable[[Piece], object], pieces: Sequence[Piece]) -> None:
    """Call `work` on each piece. The calling thread takes part, so a busy pool only slows it."""
    left = iter(pieces)

    def drain() -> None:
        for piece in left:
            work(piece)

    helpers = []
    with suppress(RuntimeError):  # a pool takes no work once the main thread has ended
        for _ in range(1, min(torch.get_num_threads(), len(pieces))):
            helpers.append(_pool().submit(drain))
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "tta4sr")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the pool's threads
