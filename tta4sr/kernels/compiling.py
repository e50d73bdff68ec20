"""How every kernel is compiled."""

# ruff: noqa: E402

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tta4sr import kernels

kernels.require()  # before Numba is imported

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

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


class _QuickCache(FunctionCache):
    """Numba's own first imports its whole compiler and SciPy, which takes a second."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
        return None


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled on first use, and cached on disk."""
    # Numba's cache, which goes by this name, would miss a change to a callee in another file.
    function.__qualname__ += f"_{_VERSION}"
    compiled: Any = numba.njit(function, **_OPTIONS)
    with suppress(RuntimeError):  # no writable folder for the cache
        compiled._cache = _QuickCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only kernels call. Its code is copied into theirs."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(function, **options)
