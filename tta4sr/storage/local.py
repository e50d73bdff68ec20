"""The store for local and mounted paths. A rename publishes, and the kernel holds the lock."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import pyarrow.fs

from tta4sr.errors import InputError
from tta4sr.storage.locations import beside


def filesystem(location: str) -> tuple[pyarrow.fs.FileSystem, str]:
    return pyarrow.fs.LocalFileSystem(), location


def exists(location: str) -> bool:
    return Path(location).exists()


def is_file(location: str) -> bool:
    return Path(location).is_file()


def files(folder: str, recursive: bool = False) -> list[str]:
    return [str(path) for path in Path(folder).glob("**/*" if recursive else "*") if path.is_file()]


def is_empty(folder: str) -> bool:
    return not any(Path(folder).iterdir())


def remove(location: str) -> None:
    path = Path(location)
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def open_binary(location: str) -> BinaryIO:
    return Path(location).open("rb")


def local_copy(location: str) -> AbstractContextManager[str]:
    return nullcontext(location)


def appending(location: str) -> AbstractContextManager[str]:
    Path(location).parent.mkdir(parents=True, exist_ok=True)
    return nullcontext(location)


def flush(folder: str) -> None:
    """Appended files are in place already."""


@contextmanager
def writing(location: str) -> Iterator[str]:
    aside = Path(beside(location, f"{uuid.uuid4().hex[:8]}.tmp"))
    aside.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield str(aside)
        aside.replace(location)
    finally:
        aside.unlink(missing_ok=True)


def check_writable(location: str) -> None:
    path = Path(location)
    nearest = next((folder for folder in path.parents if folder.exists()), path)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot create {path}: {nearest} is not a writable folder")


def is_replaceable(folder: str) -> bool:
    return not os.path.ismount(folder) and Path(folder) != Path.cwd()


def make_folder(folder: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)


def swap(new: str, folder: str, entries: Sequence[str]) -> None:
    target, old = Path(folder), Path(new).with_name("old")
    if exists(new):
        for unfinished in Path(new).rglob(".*.tmp"):  # left by workers that were killed
            unfinished.unlink()
        if target.exists():
            target.rename(old)
        Path(new).rename(target)
    for entry in old.iterdir() if old.exists() else ():
        if entry.name not in entries:
            entry.rename(target / entry.name)


@contextmanager
def locked(aside: str, refusal: InputError) -> Iterator[Callable[[], None]]:
    """The kernel drops this lock with its process. It is on a file, because NFS needs one."""
    path = Path(f"{aside}.lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_current = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            is_current = False
        if not is_current:
            raise refusal
        try:
            yield lambda: None
        finally:
            path.unlink(missing_ok=True)
