"""Joins the Ray cluster at RAY_ADDRESS or starts a local one."""

import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from tta4sr import storage
from tta4sr.core import environment
from tta4sr.errors import InputError
from tta4sr.execution.on_ray import loopback, private_api
from tta4sr.execution.on_ray.log_file import logging_to

LOG_FILE = "ray.log"
_LEAN = {
    # Workers that start ahead of time lack the job's environment, and would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
}


@contextmanager
def connected(log_folder: str) -> Iterator[None]:
    """A connection that the caller already has is used as it is, and left open."""
    with logging_to(storage.join(log_folder, LOG_FILE)), ExitStack() as stack:
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            stack.enter_context(_local() if address == "local" else _joined(address))
        logging.getLogger("ray").info("Workers' logs: %s", private_api.workers_log_folder())
        yield


@contextmanager
def _local() -> Iterator[None]:
    options = _options({"HOME": str(Path.home())})  # only Ray's own processes get a private one

    def start() -> None:
        with private_api.lean_node(), environment.defaulting(_LEAN):
            _init("local", include_dashboard=False, **options)

    with loopback.running(start, ray.shutdown), private_api.without_data_helpers():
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
