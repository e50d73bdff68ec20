"""Whether torch can use this host's GPU, and how to use it on a host with no C compiler.

Importing this module does not import torch.
"""

from typing import Any


def obstacle() -> str | None:
    """Why this process cannot compute on CUDA, or None if it can."""
    import torch

    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no CUDA device"
    try:  # torch also calls a GPU available that is too old for its kernels
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        return f"torch {torch.__version__} fails on it: {str(error).strip().splitlines()[0]}"
    return None


def triton() -> Any:
    """The switch by which torch hands some products to Triton, which needs a C compiler as it runs.

    TORCH_DISABLE_NATIVE_JIT works only if it is set before torch is imported. The switch is for a
    job, not for a request: each change registers kernels anew, under the program's other threads.
    """
    from torch.backends import python_native

    return python_native.triton  # type: ignore[attr-defined]  # made as torch is imported
