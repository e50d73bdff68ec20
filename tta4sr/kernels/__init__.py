"""Inference and a GRU's training on a CPU, as loops that Numba compiles.

torch makes a pass over memory for each small operation, and its matrix products reach half of what
a core can do at these sizes. Every kernel that scores has a torch equivalent, which serves GPUs
and hosts without a supported Numba. Importing this package imports neither Numba nor torch.
"""

from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tta4sr.errors import InputError, warn

if TYPE_CHECKING:
    from torch import Tensor

INSTALLED = find_spec("numba") is not None
NUMBA = "0.68"  # as in pyproject.toml: the kernels use its private API
_REMEDY = f"pip install 'numba=={NUMBA}.*'"


def usable() -> bool:
    return INSTALLED and _works()


def suit(tensor: "Tensor") -> bool:
    return tensor.is_cpu and tensor.is_floating_point() and tensor.itemsize == 4 and usable()


def require() -> None:
    """For the kernels that have no torch equivalent."""
    if obstacle := _obstacle():
        raise InputError(f"sweeps and counts of item pairs need Numba, but {obstacle}")


@cache
def _works() -> bool:
    if obstacle := _obstacle():
        warn(f"scoring with torch, which is slower than Numba: {obstacle}")
    return not obstacle


@cache
def _obstacle() -> str | None:
    try:
        import numba

        if not numba.__version__.startswith(f"{NUMBA}."):
            return f"version {numba.__version__} is not supported; {_REMEDY}"
        is_off = vars(numba.config)["DISABLE_JIT"]
        return "it is turned off; unset NUMBA_DISABLE_JIT" if is_off else None
    except Exception as error:  # such as an llvmlite or a NumPy that does not fit it
        return f"importing it raised {error!r:.200}; {_REMEDY}"
