"""Leaves the program that calls tta4sr as it was found, and works in its forked children."""

import os
import random
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

_inherited: set[str] = set()  # the modules that this process got from a parent, by a fork
os.register_at_fork(after_in_child=lambda: _inherited.update(sys.modules))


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
