"""Sends what Ray would print to a file, so that the terminal shows only the command's output."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import BinaryIO

import ray.data  # noqa: F401  (it sets its logger up on import, which must come first)

from tta4sr import storage


class _Log(logging.Handler):
    """On a full disk it drops lines, and leaves the reporting to the write that matters."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self.file = file

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, TypeError, ValueError):
            self.file.write(f"{self.format(record)}\n".encode(errors="replace"))


@contextmanager
def logging_to(location: str) -> Iterator[None]:
    with ExitStack() as stack:
        path = Path(stack.enter_context(storage.appending(location)))
        raw = stack.enter_context(path.open("ab", buffering=0))
        stack.enter_context(_native_errors_to(raw.fileno()))
        file = _Log(raw)
        file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        file.setLevel(logging.INFO)
        if warnings.showwarning.__module__ != "logging":  # or the caller captures them already
            logging.captureWarnings(True)
            stack.callback(logging.captureWarnings, False)
        for name in "ray", "ray.data", "ray.train", "ray.tune", "py.warnings":
            logger = logging.getLogger(name)
            stack.callback(setattr, logger, "handlers", logger.handlers)
            stack.callback(setattr, logger, "propagate", logger.propagate)
            logger.handlers, logger.propagate = [file], False
        yield


@contextmanager
def _native_errors_to(descriptor: int) -> Iterator[None]:
    """Ray's C++ core writes to descriptor 2 itself. Python's stderr keeps the terminal."""
    with ExitStack() as stack:
        terminal = stack.enter_context(os.fdopen(os.dup(2), "w", buffering=1))
        if sys.stderr is sys.__stderr__:
            stack.enter_context(redirect_stderr(terminal))
        os.dup2(descriptor, 2)
        stack.callback(os.dup2, terminal.fileno(), 2)
        yield
