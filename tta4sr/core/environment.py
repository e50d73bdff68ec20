"""This process's environment variables, interpreter settings and loopback interface."""

import gc
import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from tta4sr.errors import InputError

LARGEST_NUMBER = 100_000


def whole_number(variable: str) -> int | None:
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
