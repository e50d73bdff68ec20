"""Loads a class or function by import path: the registries' entries, and users' own."""

import pkgutil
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
