"""A hash of the code that computes results, so that work is never reused across a change in it."""

import hashlib
import inspect
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tta4sr import plugins


def code_digest(names: Iterable[str] = ()) -> str:
    """Covers this package, and the module behind each name that is a user's import path."""
    digest = _package_digest().copy()
    for name in sorted({name for name in names if "." in name or ":" in name}):
        digest.update(_source(inspect.unwrap(plugins.load(name))))
    return digest.hexdigest()[:16]


def _source(code: Any) -> bytes:
    with suppress(OSError, TypeError):
        return Path(inspect.getfile(code)).read_bytes()
    return uuid.uuid4().bytes  # a notebook's cell has no file to compare, so nothing is reused


@cache
def _package_digest() -> "hashlib._Hash":
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
    )
