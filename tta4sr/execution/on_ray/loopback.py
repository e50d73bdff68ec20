"""Starts a Ray on this machine that stays on loopback and leaves no process behind.

Left to itself, Ray listens on every interface and asks the cloud metadata addresses where it runs,
even with usage statistics off.
"""

import secrets
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tta4sr.execution.on_ray import private_api

_SECONDS_TO_EXIT = 2


def loopback_settings() -> AbstractContextManager[None]:
    """Set what every process of a local Ray must inherit, with a fresh token."""
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    return private_api.loopback_environment(settings)


@contextmanager
def private_home() -> Iterator[str]:
    """A HOME for Ray's own processes. They skip the metadata look-up only if it holds this file."""
    with tempfile.TemporaryDirectory(prefix="tta4sr-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield home


def end_node(node: set[psutil.Process], stop: ExitStack) -> None:
    """Run `stop`, then end what is left of the node's processes. A second Ctrl-C has to wait."""
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                handlers.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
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
