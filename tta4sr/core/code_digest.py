"""A hash of the code that computes results, so that work is never reused across a change in it."""

import hashlib
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tta4sr.core.own_code import code_hash, is_import_path


def code_digest(names: Iterable[str] = ()) -> str:
    """Covers this package, and the code behind each name that is a user's import path."""
    digest = _package_digest().copy()
    for name in sorted(set(filter(is_import_path, names))):
        # A notebook's cell has no file to compare, so nothing is reused.
        digest.update((code_hash(name) or uuid.uuid4().hex).encode())
    return digest.hexdigest()[:16]


@cache
def _package_digest() -> "hashlib._Hash":
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))
    )
