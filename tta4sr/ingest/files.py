"""Finds a log's files and opens them, gzipped or not. Errors name the file and the row."""

import glob
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any, TextIO

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.storage import s3

_BLOCK_CHARACTERS = 4_000_000
_DECODING_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile, UnicodeDecodeError)


def find_files(given: str) -> list[str]:
    """A file, the files under a folder, or the matches of a glob, in the order of their names."""
    location = storage.resolve_input(given)
    matches = [location] if storage.exists(location) else sorted(_glob(given, location))
    files_under = _s3_files if storage.is_s3(location) else _local_files
    files = [file for match in matches for file in files_under(match)]
    if not files:
        cause = "holds no files" if storage.exists(location) else "does not exist"
        raise InputError(f"{given} {cause}; give a file, a folder or a quoted glob")
    return list(dict.fromkeys(files))


def _is_data(name: str) -> bool:
    return not name.lower().startswith((".", "_", "readme"))  # such as Spark's _SUCCESS


def _glob(given: str, location: str) -> list[str]:
    if storage.is_s3(location):
        return s3.glob(location)
    pattern = str(Path(given).expanduser())
    return glob.glob(pattern, recursive=True) or glob.glob(location, recursive=True)  # noqa: PTH207


def _local_files(location: str) -> list[str]:
    path = Path(location)
    if path.is_file():
        return [str(path.resolve())]
    if not path.is_dir():
        raise InputError(f"{path} is not a regular file; save the log to a file first")
    entries = [entry for entry in sorted(path.iterdir()) if _is_data(entry.name)]
    return [file for entry in entries for file in _local_files(str(entry))]


def _s3_files(location: str) -> list[str]:
    if s3.info(location).is_file:
        return [location]
    keys = [file.removeprefix(f"{location}/") for file in s3.all_files(location, recursive=True)]
    paths = sorted(key.split("/") for key in keys)  # folder by folder, as on a disk
    return [storage.join(location, *parts) for parts in paths if all(map(_is_data, parts))]


def fault(path: str, row: int, problem: str) -> InputError:
    return InputError(f"{path}, row {row}: {problem}")


def quoted(value: Any) -> str:
    """A user's value, short and on one line."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


@contextmanager
def _open_unzipped(path: str) -> Iterator[Any]:
    with storage.open_binary(path) as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield gzip.GzipFile(fileobj=file) if is_gzip else file


@contextmanager
def open_bytes(path: str) -> Iterator[Any]:
    try:
        with _open_unzipped(path) as file:
            yield file
    except _DECODING_ERRORS as error:
        raise _locate_damage(path) from error


@contextmanager
def open_text(path: str) -> Iterator[TextIO]:
    with open_bytes(path) as file, TextIOWrapper(file, "utf-8-sig") as text:
        yield text


def blocks(file: TextIO) -> Iterator[str]:
    """Whole lines, a few megabytes at a time, each with its line end."""
    while block := file.read(_BLOCK_CHARACTERS):
        yield (block + file.readline()).removesuffix("\n") + "\n"


def _locate_damage(path: str) -> InputError:
    """A decoding error does not name its row, so read the file again line by line to find it."""
    row = 1
    try:
        with _open_unzipped(path) as file:
            for line in file:
                line.decode()
                row += 1
    except UnicodeDecodeError:
        return fault(path, row, "this is not UTF-8 text; save it as UTF-8 CSV, or as Parquet")
    except _DECODING_ERRORS:
        pass
    return fault(path, row, "the gzip data is cut short or damaged; copy or download it again")
