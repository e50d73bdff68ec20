"""Inference on a CPU as loops that Numba compiles, and the choice between those and torch.

torch makes a pass over memory for each small operation, and its matrix products reach half of what
a core can do at these sizes. It serves GPUs, and hosts without a supported Numba. Importing this
package imports neither Numba nor torch.
"""

from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tta4sr.errors import InputError, warn

if TYPE_CHECKING:
    import torch

    from tta4sr.kernels.torch_ops import Ops

INSTALLED = find_spec("numba") is not None
NUMBA = "0.68"  # as in pyproject.toml: vectors.py extends its compiler
_REMEDY = f"pip install 'numba=={NUMBA}.*'"


def ops_for(device: "torch.device") -> "Ops":
    """The fastest implementation that works on this device."""
    if device.type == "cpu" and INSTALLED and _works():
        from tta4sr.kernels.numba_ops import NumbaOps

        return NumbaOps(device)
    from tta4sr.kernels.torch_ops import Ops

    return Ops(device)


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
