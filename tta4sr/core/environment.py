"""This process's environment variables, GPU and other global state, and putting them back.

tta4sr runs inside users' notebooks and servers, and must leave those as it found them. Importing
this module does not import torch.
"""

import gc
import os
import random
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np

from tta4sr.errors import InputError

LARGEST_NUMBER = 100_000

_inherited: set[str] = set()  # the modules that this process got from a parent, by a fork
os.register_at_fork(after_in_child=lambda: _inherited.update(sys.modules))
_cudnn_lock = threading.Lock()
_cudnn_before: list[bool] = []  # what each thread in `without_cudnn` found on its way in


def whole_number(variable: str) -> int | None:
    """The variable's value, or None if it is not set."""
    text = os.environ.get(variable, "").strip()
    if text and not (text.isdecimal() and len(text) < 10 and int(text) <= LARGEST_NUMBER):
        raise InputError(f"{variable}={text:.40} must be a whole number up to {LARGEST_NUMBER:,}")
    return int(text) if text else None


@contextmanager
def overridden(values: dict[str, str]) -> Iterator[None]:
    before = {key: os.environ[key] for key in values if key in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for key in values:
            os.environ.pop(key, None)
        os.environ.update(before)


def defaulting(values: dict[str, str]) -> AbstractContextManager[None]:
    """`overridden`, for only those variables that are not set."""
    return overridden({key: value for key, value in values.items() if key not in os.environ})


def loopback_interface() -> str:
    """Linux calls it lo, and macOS lo0."""
    return "lo0" if "lo0" in dict(socket.if_nameindex()).values() else "lo"


def collect_garbage_rarely() -> None:
    """Looking for cycles is a third of the time that torch, Ray and MLflow take to import."""
    gc.set_threshold(100_000)


@contextmanager
def preserved() -> Iterator[None]:
    """Undo what Ray, MLflow and the like do to a process as they are imported and used."""
    with ExitStack() as restore:
        restore.callback(_set_environment, dict(os.environ))
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(setattr, sys, "excepthook", sys.excepthook)
        handler = signal.getsignal(signal.SIGTERM)
        if handler is not None and threading.current_thread() is threading.main_thread():
            restore.callback(signal.signal, signal.SIGTERM, handler)
        restore.enter_context(safe_after_fork())
        yield


def _set_environment(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        os.environ.pop(name, None)
    os.environ.update(wanted.items() - os.environ.items())


@contextmanager
def safe_after_fork() -> Iterator[None]:
    """A forked child lacks its parent's threads, and torch would wait for them for ever."""
    with ExitStack() as restore:
        if "torch" in _inherited:
            torch = sys.modules["torch"]
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def cuda_obstacle() -> str | None:
    """Why this process cannot compute on CUDA, or None if it can."""
    import torch

    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no CUDA device"
    try:  # torch also calls a GPU available that is too old for its kernels
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        return f"torch {torch.__version__} fails on it: {str(error).strip().splitlines()[0]}"
    return None


@contextmanager
def without_cudnn() -> Iterator[None]:
    """cuDNN rounds the products of GRUs and convolutions to ten bits (TF32), which changes ranks.

    The switch is for the whole process, so it is off just while some thread is inside. torch's
    switches for TF32 itself cannot be put back as they were, once they have been set.
    """
    from torch.backends import cudnn

    with _cudnn_lock:
        _cudnn_before.append(cudnn.enabled)
        cudnn.enabled = False
    try:
        yield
    finally:
        with _cudnn_lock:
            cudnn.enabled = _cudnn_before.pop()  # the last to leave pops the host's own setting


def triton_switch() -> Any:
    """The switch by which torch hands some products to Triton, which needs a C compiler as it runs.

    TORCH_DISABLE_NATIVE_JIT works only if it is set before torch is imported. The switch is for a
    job, not for a request: each change registers kernels anew, under the program's other threads.
    """
    from torch.backends import python_native

    return python_native.triton  # type: ignore[attr-defined]  # made as torch is imported
