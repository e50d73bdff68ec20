"""Loads a class or function by import path: the registries' entries, and users' own."""

import hashlib
import inspect
import pkgutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tta4sr.errors import InputError


def load(path: str) -> Any:
    """`package.module:name` or `package.module.name`."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import {path}: {error}; install its package or add its folder to PYTHONPATH"
        ) from error


def source_digests(names: Iterable[str]) -> list[str]:
    """A hash of the module behind each name that is an import path, so that a run never resumes on
    top of results from code that has been edited since."""
    digests = []
    for name in sorted({name for name in names if "." in name or ":" in name}):
        file = inspect.getsourcefile(inspect.unwrap(load(name)))
        digests.append(hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else name)
    return digests
