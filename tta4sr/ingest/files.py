"""Finds the files of a log, and reads their bytes and text."""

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
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, UnicodeDecodeError)


def find_files(given: str) -> list[str]:
    """A file, the files under a folder, or the matches of a glob, in the order of their names."""
    location = storage.resolve_input(given)
    files = _objects(location) if storage.is_s3(location) else _paths(given, location)
    if not files:
        cause = "holds no files" if storage.exists(location) else "does not exist"
        raise InputError(f"{given} {cause}; give a file, a folder or a quoted glob")
    return list(dict.fromkeys(files))


def _is_data(name: str) -> bool:
    return not name.lower().startswith((".", "_", "readme"))  # such as Spark's _SUCCESS


def _paths(given: str, location: str) -> list[str]:
    matches = [location]
    if not storage.exists(location):
        pattern = str(Path(given).expanduser())
        matches = sorted(glob.glob(pattern, recursive=True) or glob.glob(location, recursive=True))  # noqa: PTH207
    return [str(file.resolve()) for match in matches for file in _data_files(Path(match))]


def _data_files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for entry in sorted(path.iterdir()):
            if _is_data(entry.name):
                yield from _data_files(entry)
    elif path.is_file():
        yield path
    else:
        raise InputError(f"{path} is not a regular file; save the log to a file first")


def _objects(location: str) -> list[str]:
    found = []
    for match in [location] if s3.exists(location) else sorted(s3.glob(location)):
        if s3.is_file(match):
            found.append(match)
            continue
        inside = [file.removeprefix(f"{match}/").split("/") for file in s3.files(match, True)]
        found += [storage.join(match, *at) for at in sorted(inside) if all(map(_is_data, at))]
    return found


def fault(path: str, row: int, problem: str) -> InputError:
    return InputError(f"{path}, row {row}: {problem}")


def quoted(value: Any) -> str:
    """A user's value, short and on one line."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


@contextmanager
def _open(path: str) -> Iterator[Any]:
    with storage.open_binary(path) as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        yield gzip.GzipFile(fileobj=file) if is_gzip else file


@contextmanager
def open_bytes(path: str) -> Iterator[Any]:
    try:
        with _open(path) as file:
            yield file
    except _DAMAGE as error:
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
    """Blocks do not say where they failed, so go through the file again by lines."""
    row = 1
    try:
        with _open(path) as file:
            for line in file:
                line.decode()
                row += 1
    except UnicodeDecodeError:
        return fault(path, row, "this is not UTF-8 text; save it as UTF-8 CSV, or as Parquet")
    except _DAMAGE:
        pass
    return fault(path, row, "the gzip data is cut short or damaged; copy or download it again")
