"""Joins the Ray cluster at RAY_ADDRESS or starts a local one.

What Ray would print goes to a file, so that the terminal shows only the command's output.
"""

import json
import logging
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any, BinaryIO

import ray
import ray.data  # it sets its logger up on import, which must come before `_logging_to`
from ray.exceptions import AuthenticationError

from tta4sr import storage
from tta4sr.core import environment
from tta4sr.errors import InputError
from tta4sr.execution.on_ray import loopback, private_api

_LOG_FILE = "ray.log"
_LOCAL_DEFAULTS = {
    # Workers that start ahead of time lack the job's environment, and would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
}


@contextmanager
def connected(log_folder: str) -> Iterator[None]:
    """A connection that the caller already has is used as it is, and left open."""
    with _logging_to(storage.join(log_folder, _LOG_FILE)), ExitStack() as stack:
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            stack.enter_context(_local() if address == "local" else _joined(address))
        logging.getLogger("ray").info("Workers' logs: %s", private_api.workers_log_folder())
        yield


@contextmanager
def _local() -> Iterator[None]:
    options = _options({"HOME": str(Path.home())})  # only Ray's own processes get a private one

    def start() -> None:
        with environment.defaulting(_LOCAL_DEFAULTS):
            _init("local", include_dashboard=False, **options)

    with loopback.running(start, ray.shutdown):
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS={address} is not a head's host:port; "
            "submit the command with `ray job submit`, or unset RAY_ADDRESS to run locally"
        )
    try:
        if address != "auto":  # Ray itself would retry for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        _init(address, **_options({}))
    except (OSError, ValueError, AuthenticationError) as error:
        raise InputError(f"cannot join Ray at RAY_ADDRESS={address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _init(address: str, **options: Any) -> None:
    """Ray takes SIGTERM over, and would die without the caller's clean-up."""
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(address, **options)
    if callable(handler) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _options(variables: dict[str, str]) -> dict[str, Any]:
    """For `ray.init`. Workers get these variables, and can import what the caller can."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
    if not job:  # a submitted job's workers get their code from its own runtime environment
        paths = [str(Path(path).resolve()) for path in sys.path if _is_users_own(path)]
        variables = variables | {"PYTHONPATH": os.pathsep.join(dict.fromkeys(paths))}
    return {
        "configure_logging": False,
        "log_to_driver": False,
        "runtime_env": {"env_vars": variables} if variables else None,
    }


def _is_users_own(path: str) -> bool:
    standard_library = Path(sys.base_prefix).resolve() / "lib"
    return "site-packages" not in path and not Path(path).resolve().is_relative_to(standard_library)


class _FileHandler(logging.Handler):
    """On a full disk it drops lines, and leaves the reporting to the write that matters."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self.file = file

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, TypeError, ValueError):
            self.file.write(f"{self.format(record)}\n".encode(errors="replace"))


@contextmanager
def _logging_to(location: str) -> Iterator[None]:
    with ExitStack() as stack:
        path = Path(stack.enter_context(storage.appending(location)))
        raw = stack.enter_context(path.open("ab", buffering=0))
        stack.enter_context(_native_errors_to(raw.fileno()))
        file = _FileHandler(raw)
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
