"""File operations on local and mounted paths. A rename replaces a file, and `flock` locks it."""

import errno
import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow.fs import FileSystem, LocalFileSystem

from tta4sr.errors import InputError
from tta4sr.storage.locations import beside


def filesystem(location: str) -> tuple[FileSystem, str]:
    return LocalFileSystem(), location


@contextmanager
def writing(location: str) -> Iterator[str]:
    temporary = Path(beside(location, f"{uuid.uuid4().hex[:8]}.tmp"))
    temporary.parent.mkdir(parents=True, exist_ok=True)
    try:
        temporary.touch()
        usual_mode = temporary.stat().st_mode
        yield str(temporary)
        if temporary.stat().st_mode != usual_mode:  # safetensors makes its files private
            temporary.chmod(usual_mode)
        _sync(temporary)
        temporary.replace(location)
        _sync(temporary.parent)
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(location: str) -> None:
    path = Path(location)
    nearest = next((folder for folder in path.parents if folder.exists()), path)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot create {path}: {nearest} is not a writable folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only; make it writable, or change --out")


def copy_files(paths: Sequence[str], source: str, target: str) -> None:
    """Copy these paths inside `source` to `target`, by hard links where the disk allows them."""
    for path in paths:
        original, copy = Path(source, path).resolve(), Path(target, path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        _sync(original)
        try:
            os.link(original, copy)
        except OSError:
            with writing(str(copy)) as temporary:
                shutil.copyfile(original, temporary)
    _sync_folders(paths, target)


def remove_files(paths: Sequence[str], folder: str) -> None:
    """Remove these paths inside `folder`, and the subfolders that this leaves empty."""
    for path in paths:
        Path(folder, path).unlink(missing_ok=True)
        with suppress(OSError):
            for subfolder in Path(path).parents[:-1]:
                Path(folder, subfolder).rmdir()
    _sync_folders(paths, folder)


def _sync_folders(paths: Sequence[str], folder: str) -> None:
    """Sync the folders that lead to `paths`, and the one above `folder`, which may be new."""
    for inner in {inner for path in paths for inner in (*Path(path).parents, Path(".."))}:
        _sync(Path(folder, inner))


def _sync(path: Path) -> None:
    """Without this, a power cut could keep a file's new name and lose its content."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):  # some mounts just cannot sync
            raise


@contextmanager
def locked(stem: str, refusal: InputError) -> Iterator[Callable[[], None]]:
    """Hold the lock, or raise `refusal`. The kernel drops it if this process dies.

    Not the `filelock` package, which would leave a lock file beside every output.
    """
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
