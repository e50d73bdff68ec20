"""Loads a class or function by import path: the registries' entries, and users' own."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tta4sr.errors import InputError


def load(path: str) -> Any:
    """`package.module:name` or `package.module.name`."""
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # importing runs a user's module, which may raise anything
        remedy = "install its package or add its folder to PYTHONPATH"
        if path.startswith("__main__"):
            remedy = "workers cannot see a cell or a script, so put it in a module, or use actors=0"
        cause = " ".join(f"cannot import {path:.200}: {error!s:.500}".split())
        raise InputError(f"{cause}; {remedy}") from error


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Turn whatever a user's own code raises into one line that begins with `culprit`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if type(error).__name__ == "OutOfMemoryError":  # a GPU's, which a smaller batch can cure
            raise
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise InputError(f"{culprit} {cause}") from error
