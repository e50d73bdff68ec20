"""Starts a Ray on this machine that stays on loopback and leaves no process behind.

Left to itself, Ray listens on every interface and asks the cloud metadata addresses where it runs,
even with usage statistics off.
"""

import os
import secrets
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

_SECONDS_TO_EXIT = 2


@contextmanager
def loopback_settings() -> Iterator[None]:
    """Set what every process of a local Ray must inherit, with a fresh token."""
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    try:
        with environment(settings), mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            _reread_settings()
            yield
    finally:
        _reread_settings()


def _reread_settings() -> None:
    """This process read its own copies when it imported Ray."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def private_home() -> Iterator[str]:
    """A HOME for the node's own processes. Only this file stops the metadata look-up."""
    with tempfile.TemporaryDirectory(prefix="tta4sr-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield home


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    before = {key: os.environ[key] for key in values if key in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for key in values:
            os.environ.pop(key, None)
        os.environ.update(before)


def end_node(node: set[psutil.Process], stop: ExitStack) -> None:
    """Run `stop`, then end what is left of the node's processes. A second Ctrl-C has to wait."""
    with ExitStack() as patience:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                patience.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        # Listed first: workers are orphans once their raylet is gone.
        processes = node.union(*(descendants(process) for process in node))
        try:
            stop.close()
        finally:
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(node, timeout=_SECONDS_TO_EXIT)


def descendants(process: psutil.Process | None = None) -> set[psutil.Process]:
    with suppress(psutil.Error):
        return set((process or psutil.Process()).children(recursive=True))
    return set()
