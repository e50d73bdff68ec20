"""Safe writing to local and mounted paths: a rename replaces output, and `flock` locks it."""

import fcntl
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tta4sr.errors import InputError
from tta4sr.storage.locations import beside


@contextmanager
def writing(location: str) -> Iterator[str]:
    temporary = Path(beside(location, f"{uuid.uuid4().hex[:8]}.tmp"))
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield str(temporary)
        temporary.replace(location)
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(location: str) -> None:
    path = Path(location)
    nearest = next((folder for folder in path.parents if folder.exists()), path)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot create {path}: {nearest} is not a writable folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only; make it writable, or change --out")


def move_files(paths: Sequence[str], source: str, target: str) -> None:
    """Move these paths inside `source` to `target`, and drop the subfolders that this empties."""
    for path in paths:
        Path(target, path).parent.mkdir(parents=True, exist_ok=True)
        Path(source, path).rename(Path(target, path))
        with suppress(OSError):
            for subfolder in Path(path).parents[:-1]:
                Path(source, subfolder).rmdir()


@contextmanager
def locked(stem: str, refusal: InputError) -> Iterator[Callable[[], None]]:
    """Hold the lock, or raise `refusal`. The kernel drops it if this process dies."""
    path = Path(f"{stem}.lock")  # a file, because NFS cannot lock a folder
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The previous holder may have deleted the file since it was opened here.
            is_current = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            is_current = False
        if not is_current:
            raise refusal
        try:
            yield lambda: None  # nothing to confirm: a live process cannot lose this lock
        finally:
            path.unlink(missing_ok=True)
