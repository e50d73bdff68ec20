"""A hash of the code that computes results, so that work is never reused across a change in it."""

import hashlib
import inspect
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tta4sr import plugins


def code_digest(names: Iterable[str] = ()) -> str:
    """Covers this package, and the module behind each name that is a user's import path."""
    digest = _package_digest().copy()
    for name in sorted({name for name in names if "." in name or ":" in name}):
        file = inspect.getsourcefile(inspect.unwrap(plugins.load(name)))
        digest.update(Path(file).read_bytes() if file else name.encode())
    return digest.hexdigest()[:16]


@cache
def _package_digest() -> "hashlib._Hash":
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py"))))
    )
