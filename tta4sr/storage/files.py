"""Reads and writes single files, in whichever store their location names."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from tta4sr.errors import InputError
from tta4sr.storage import local, s3
from tta4sr.storage.locations import beside, is_s3, name


class Store(Protocol):
    """What the modules `local` and `s3` both do."""

    def filesystem(self, location: str) -> tuple[pyarrow.fs.FileSystem, str]: ...
    def exists(self, location: str) -> bool: ...
    def is_file(self, location: str) -> bool: ...
    def is_empty(self, folder: str) -> bool: ...
    def is_replaceable(self, folder: str) -> bool: ...
    def files(self, folder: str, recursive: bool = False) -> list[str]: ...
    def remove(self, location: str) -> None: ...
    def open_binary(self, location: str) -> BinaryIO: ...
    def local_copy(self, location: str) -> AbstractContextManager[str]: ...
    def writing(self, location: str) -> AbstractContextManager[str]: ...
    def appending(self, location: str) -> AbstractContextManager[str]: ...
    def check_writable(self, location: str) -> None: ...

    def flush(self, folder: str) -> None:
        """Store the files under `folder` that are being appended to, for the last time."""

    def make_folder(self, folder: str) -> None: ...

    def swap(self, new: str, folder: str, entries: Sequence[str]) -> None:
        """Replace `entries`, the manifest first. Safe to call again after a crash at any line."""

    def locked(self, aside: str, refusal: InputError) -> AbstractContextManager[Callable[[], None]]:
        """Yield a function that raises `refusal` if the lock has been lost."""


def store(location: str) -> Store:
    if is_s3(location):
        return s3
    return local


def filesystem(location: str) -> tuple[pyarrow.fs.FileSystem, str]:
    """For libraries that take a PyArrow file system and a path in it."""
    return store(location).filesystem(location)


def exists(location: str) -> bool:
    return store(location).exists(location)


def list_files(folder: str, suffix: str = "") -> list[str]:
    found = store(folder).files(folder)
    return sorted(file for file in found if file.endswith(suffix) and name(file)[0] != ".")


def remove(location: str) -> None:
    store(location).remove(location)


def _cause(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number) if number else str(error).splitlines()[0]


def open_binary(location: str) -> BinaryIO:
    try:
        return store(location).open_binary(location)
    except OSError as error:
        raise InputError(f"cannot read {location}: {_cause(error)}") from error


def read_bytes(location: str, most: int = -1) -> bytes:
    with open_binary(location) as file:
        return file.read(most)


def read_text(location: str) -> str:
    try:
        return read_bytes(location).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{location} is not UTF-8 text; save it as UTF-8") from error


def local_copy(location: str) -> AbstractContextManager[str]:
    """Yield a path to the file's content, for libraries that read only paths."""
    return store(location).local_copy(location)


def appending(location: str) -> AbstractContextManager[str]:
    """Yield a path to append to. S3 gets the file at the end, or when its folder is published."""
    return store(location).appending(location)


@contextmanager
def writing(location: str) -> Iterator[str]:
    """Yield a local path to write to. The file appears at `location` whole or not at all."""
    try:
        with store(location).writing(location) as path:
            yield path
    except OSError as error:
        raise OSError(
            f"cannot write {location}: {_cause(error)}; put that right and run the command again"
        ) from error


def write_bytes(location: str, content: bytes) -> None:
    with writing(location) as path:
        Path(path).write_bytes(content)


def copy(source: str, target: str) -> None:
    with local_copy(source) as original, writing(target) as path:
        shutil.copyfile(original, path)


@contextmanager
def scratch_beside(location: str) -> Iterator[str]:
    """A temporary folder that every worker who can reach `location` can reach too."""
    folder = beside(location, f"{uuid.uuid4().hex[:8]}.partial")
    store(folder).make_folder(folder)
    try:
        yield folder
    finally:
        with suppress(OSError):
            remove(folder)


def check_file_destination(location: str) -> None:
    store(location).check_writable(location)
    if exists(location) and not store(location).is_file(location):
        raise InputError(f"{location} is a folder; name a file as --out")


def read_json(location: str) -> dict[str, Any]:
    content = read_bytes(location)
    try:
        value = json.loads(content)
    except ValueError as error:
        raise InputError(f"{location} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise InputError(f"{location} must hold a JSON object")
    return value


def write_json(location: str, value: dict[str, Any]) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes(location, f"{text}\n".encode())


@contextmanager
def open_parquet(location: str) -> Iterator[pq.ParquetFile]:
    try:
        system, path = filesystem(location)
        with pq.ParquetFile(path, filesystem=system, pre_buffer=is_s3(location)) as file:
            yield file
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"cannot read {location}: {_cause(error)}") from error


def read_table(location: str, columns: list[str] | None = None) -> pa.Table:
    with open_parquet(location) as file:
        return file.read(columns)


def write_table(location: str, table: pa.Table, row_group_size: int | None = None) -> None:
    with writing(location) as path:
        pq.write_table(table, path, row_group_size=row_group_size, compression="zstd")


def digest(value: Any) -> str:
    """A short stable fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def sha256(location: str) -> str:
    with local_copy(location) as path, Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
