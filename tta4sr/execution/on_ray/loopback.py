"""Starts a Ray on this machine that stays on loopback and leaves no process behind.

Left to itself, Ray listens on every interface and asks the cloud metadata addresses where it runs,
even with usage statistics off.
"""

import secrets
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tta4sr.core import environment
from tta4sr.execution.on_ray import private_api

_SECONDS_TO_EXIT = 2


@contextmanager
def running(start: Callable[[], object], stop: Callable[[], object]) -> Iterator[None]:
    """Call `start` with the settings that keep Ray on loopback, and end all that it starts."""
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with private_api.loopback_environment(settings), TemporaryDirectory() as home:
        # Ray skips the metadata look-up only if it finds this file in HOME.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        others, node = _descendants(psutil.Process()), set()
        try:
            try:
                with environment.overridden({"HOME": home}):
                    start()
            finally:
                node = _descendants(psutil.Process()) - others
            yield
        finally:
            _end(node, stop)


def _end(node: set[psutil.Process], stop: Callable[[], object]) -> None:
    """Run `stop`, then end what is left of the node's processes. A second Ctrl-C has to wait."""
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                handlers.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        # Listed first: workers are orphans once their raylet is gone.
        processes = node.union(*map(_descendants, node))
        try:
            stop()
        finally:
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(node, timeout=_SECONDS_TO_EXIT)


def _descendants(process: psutil.Process) -> set[psutil.Process]:
    with suppress(psutil.Error):
        return set(process.children(recursive=True))
    return set()
