"""How every kernel is compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from tta4sr.kernels.vectors import PANEL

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
    # Numba's cache, which goes by this name, would miss a change to a callee in another file.
    function.__qualname__ += f"_{_VERSION}"
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(function, **_OPTIONS)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only kernels call. Its code is copied into theirs."""
    return numba.njit(function, forceinline=True, **_OPTIONS | {"no_cpython_wrapper": True})
