"""Reads and writes single files. A location is a local path or an s3:// URI."""

import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem, FileType

from tta4sr.errors import InputError
from tta4sr.storage import local, s3
from tta4sr.storage.locations import is_s3, name


def store_of(location: str) -> ModuleType:
    """`s3` or `local`. Both have the functions for writing safely, under the same names."""
    return s3 if is_s3(location) else local


def filesystem(location: str) -> tuple[FileSystem, str]:
    """The PyArrow file system that holds `location`, and the path in it."""
    return store_of(location).filesystem(location)


def exists(location: str) -> bool:
    if is_s3(location):
        return s3.info(location).type != FileType.NotFound
    return Path(location).exists()  # PyArrow refuses a name that is not UTF-8


def is_file(location: str) -> bool:
    return s3.info(location).is_file if is_s3(location) else Path(location).is_file()


def all_files(folder: str, recursive: bool = False) -> list[str]:
    """Hidden files too, in no particular order."""
    if is_s3(folder):
        return s3.all_files(folder, recursive)
    return [str(path) for path in Path(folder).glob("**/*" if recursive else "*") if path.is_file()]


def matching(folder: str, wildcards: Iterable[str]) -> set[str]:
    """The files under `folder` that fit a wildcard, those in linked subfolders too."""
    if is_s3(folder):
        found = s3.all_files(folder, recursive=True)
        return {x for wild in wildcards for x in found if fnmatch(x[len(folder) + 1 :], wild)}
    return {str(path) for wild in wildcards for path in Path(folder).glob(wild) if path.is_file()}


def list_files(folder: str, suffix: str = "") -> list[str]:
    """Sorted, and without hidden files, which may be half written."""
    found = all_files(folder)
    return sorted(file for file in found if file.endswith(suffix) and name(file)[0] != ".")


def make_folder(folder: str) -> None:
    if not is_s3(folder):  # S3 has no folders, only names with slashes
        Path(folder).mkdir(parents=True, exist_ok=True)


def remove(location: str) -> None:
    """Delete a file or a whole folder, if it exists."""
    if is_s3(location):
        s3.remove(location)
    elif Path(location).is_dir():
        shutil.rmtree(location)
    else:
        Path(location).unlink(missing_ok=True)


def _cause(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number) if number else str(error).splitlines()[0]


def open_binary(location: str) -> BinaryIO:
    try:
        return s3.open_binary(location) if is_s3(location) else Path(location).open("rb")
    except OSError as error:
        raise InputError(f"cannot read {location}: {_cause(error)}") from error


def read_bytes(location: str, most: int = -1) -> bytes:
    with open_binary(location) as file:
        return file.read(most)


def local_copy(location: str) -> AbstractContextManager[str]:
    """Yield a path to the file's content, for libraries that read only paths."""
    return s3.local_copy(location) if is_s3(location) else nullcontext(location)


def appending(location: str) -> AbstractContextManager[str]:
    """Yield a path to append to. S3 gets the file at the end, or when its folder is published."""
    if is_s3(location):
        return s3.appending(location)
    Path(location).parent.mkdir(parents=True, exist_ok=True)
    return nullcontext(location)


@contextmanager
def writing(location: str) -> Iterator[str]:
    """Yield a local path to write to. The file appears at `location` whole or not at all."""
    try:
        with store_of(location).writing(location) as path:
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


def locked(stem: str, output: str) -> AbstractContextManager[Callable[[], None]]:
    """Hold the lock named `stem`, or raise. Yields a function that raises if it has been lost."""
    refusal = InputError(f"another run is writing {output}; wait for it, or use another folder")
    return store_of(stem).locked(stem, refusal)


def read_json(location: str) -> dict[str, Any]:
    content = read_bytes(location)
    try:
        value = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{location} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise InputError(f"{location} must hold a JSON object")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python would silently keep the last value of a repeated key."""
    if len(content := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.60} is repeated")
    return content


def write_json(location: str, value: dict[str, Any]) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes(location, f"{text}\n".encode())


@contextmanager
def open_parquet(location: str) -> Iterator[pq.ParquetFile]:
    try:
        system, path = filesystem(location)
        with pq.ParquetFile(path, filesystem=system, pre_buffer=is_s3(location)) as file:
            yield file
    except MemoryError:  # Arrow's own is an ArrowException too, and no fault of the file
        raise
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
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
