"""How every kernel is compiled, cached on disk and run on threads."""

# ruff: noqa: E402

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch

from tta4sr import kernels

kernels.require()  # before Numba is imported

import numba
from llvmlite import binding

Piece = TypeVar("Piece")

LANES = 16  # of a SIMD vector
# Lanes of a product's running sums. Six rows of them must fit the registers, with some to spare.
PANEL = 64 if binding.get_host_cpu_features().get("avx512f") else 16

# Sums may be reordered, so that they vectorise. NaN and infinity must still come through.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    "nogil": True,
    "no_cfunc_wrapper": True,
}
_SOURCE = b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
_VERSION = f"{hashlib.sha256(_SOURCE).hexdigest()[:8]}_{PANEL}"


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled on first use, and cached on disk."""
    # Numba's cache would miss a change to a callee in another file. It goes by the function's name,
    # so the name gets a hash of all the kernels' source.
    function.__qualname__ += f"_{_VERSION}"
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(function, **_OPTIONS)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only kernels call. Its code is copied into theirs."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(function, **options)


def spread(work: Callable[[Piece], object], pieces: Sequence[Piece]) -> None:
    """Call `work` on each piece, on as many threads as torch may use: kernels release the GIL.

    The calling thread takes part, so a busy pool only slows it.
    """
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
