"""Finds a log's files, on a disk or in S3, and reads their content, unpacked and decoded."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from tta4sr import limits, storage
from tta4sr.errors import InputError
from tta4sr.storage import s3

_NOT_DATA = ".*", "_*", "readme*", "desktop.ini", "thumbs.db", "*_$folder$"  # such as _SUCCESS
# Such a folder keeps the files of deleted rows, and only its own log says which those are.
_TABLE_MARKERS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_BLOCK_BYTES = 4_000_000
# What a file starts with -> what it is.
_UNREAD = {
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"SQLite format 3": "a SQLite database",
    rb"ARROW1\0|FEA1.{0,60}\0|\xff{4}|Obj\x01|ORC.{0,60}[\0-\x08]": "an Arrow, Avro or ORC file",
    rb"\x80[\x02-\x05]|\x93NUMPY": "a NumPy array or a pickle, which is never opened",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|.{257}ustar *\0": "a 7-Zip, RAR, LZ4 or tar archive",
}
# zipfile raises a RuntimeError for a password, and for a method that it lacks.
_DAMAGE = OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError


def find_files(given: str) -> list[str]:
    """A file, the files under a folder, or the matches of a glob, in the order of their names."""
    location = storage.resolve_input(given)
    matches = [location] if storage.exists(location) else sorted(_glob(given, location))
    files_under = _s3_files if storage.is_s3(location) else _local_files
    files = [file for match in matches for file in files_under(match)]
    if not files:
        cause = "holds no files" if storage.exists(location) else "does not exist"
        raise InputError(f"{given} {cause}; give a file, a folder or a quoted glob")
    if files != [location]:
        _refuse_versioned_tables(files)
    return list(dict.fromkeys(files))


def log_files(given: str, out: str) -> list[str]:
    """`find_files`, which also refuses an `out` that the next run would read as part of the log."""
    location, files = storage.resolve_input(given), find_files(given)
    wanted, parts = location.split("/"), out.split("/")
    if "**" in wanted:
        matches = fnmatch(out, location.replace("**/", "*"))
    else:
        matches = len(parts) >= len(wanted) and all(map(fnmatch, parts, wanted))
    if storage.is_within(out, location) or (matches and not storage.exists(location)):
        where = "the log itself" if out in files else f"inside the log {given}"
        raise InputError(f"--out {out} is {where}; choose another place")
    return files


def _is_data(name: str) -> bool:
    return not any(fnmatch(name.lower(), pattern) for pattern in _NOT_DATA)


def _glob(given: str, location: str) -> list[str]:
    """A wildcard skips what a folder skips, unless the pattern spells such a name out."""
    if storage.is_s3(location):
        matches = s3.glob(location)
    else:
        pattern = str(Path(given).expanduser())
        matches = glob.glob(pattern, recursive=True) or glob.glob(location, recursive=True)  # noqa: PTH207
    spelled = [name for name in f"{given}/{location}".split("/") if not _is_data(name)]

    def is_wanted(name: str) -> bool:
        return _is_data(name) or any(fnmatch(name, pattern) for pattern in spelled)

    return [match for match in matches if all(map(is_wanted, match.split("/")))]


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


def _refuse_versioned_tables(files: list[str]) -> None:
    roots = set()
    for folder in set(map(storage.parent, files)):
        while "=" in (name := storage.name(folder)) or len(name) == 2:  # or Delta's random prefix
            folder = storage.parent(folder)
        roots.add(folder)
    for root in sorted(roots):
        for marker, kind in _TABLE_MARKERS.items():
            if storage.exists(storage.join(root, marker)):
                raise InputError(
                    f"{root} is a {kind} table, whose files also hold deleted rows; "
                    "export its current version as plain Parquet"
                )


def fault(path: str, row: int, problem: str) -> InputError:
    return InputError(f"{path}, row {row}: {problem}")


def quoted(value: Any) -> str:
    """A user's value, short and on one line."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _only_member(file: BinaryIO) -> Any:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)[._]", name)]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        raise InputError("an Excel workbook or another office document; export it as CSV")
    if len(names) != 1:
        raise InputError(f"a zip archive of {len(names)} files; unpack it, and give the folder")
    return archive.open(names[0])


# Told by a file's first bytes, since a job's output often has no suffix.
_OPENERS: dict[str, tuple[bytes, Callable[[BinaryIO], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh\d(1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd", lambda file: pa.CompressedInputStream(file, "zstd")),
    "zip": (rb"PK(\x03\x04|\x05\x06)", _only_member),
    "stored": (b"", lambda file: file),
}


def content(path: str) -> Iterator[bytes]:
    """Stops as soon as the content has outgrown the part of the file that it came from."""
    stored: Any = storage.open_binary(path)
    with stored:
        kind = next(kind for kind, (mark, _) in _OPENERS.items() if re.match(mark, stored.peek()))
        try:
            file, size = _OPENERS[kind][1](stored), 0
            while chunk := file.read(_BLOCK_BYTES):
                if not size:
                    _refuse_unread(chunk)
                size += len(chunk)
                check_expansion(size, stored.tell())
                yield chunk
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (*_DAMAGE, zipfile.BadZipFile) as error:
            problem = f"the {kind} data is cut short or damaged; copy or download it again"
            raise InputError(f"{path}: {problem}") from error


def _refuse_unread(start: bytes) -> None:
    for mark, what in _UNREAD.items():
        if re.match(mark, start, re.DOTALL):
            remedy = "unpack it" if "archive" in what else "export it as CSV or Parquet"
            raise InputError(f"{what}; {remedy}")


def check_expansion(size: int, stored: int) -> None:
    if size > max(limits.ANY_EXPANSION_UP_TO, limits.EXPANSION * stored):
        raise InputError(
            f"it expands to over {limits.EXPANSION} times its size, which is the limit; "
            "if it is a real log, give it uncompressed"
        )


def blocks(path: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Whole lines, each ending in \\n, and the first one's row. `encoding` is that of --encoding.
    Files that the flag does not apply to are UTF-8."""
    characters = codecs.getincrementaldecoder(encoding or "utf-8")()
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    row, rest = 1, ""
    for chunk in chain(content(path), [b""]):
        try:
            text = rest + decoder.decode(chunk, final=not chunk)
            if row == 1 and text.partition("\n")[0].count("\0") > 1:  # UTF-16 without its mark
                raise UnicodeError
        except UnicodeError as error:
            row += chunk.count(b"\n", 0, getattr(error, "start", 0))
            if encoding is None:
                raise fault(path, row, "this is not UTF-8 text; save it as UTF-8") from None
            remedy = "name the file's encoding, as in --encoding cp1252 or --encoding utf-16"
            raise fault(path, row, f"this is not {encoding.upper()} text; {remedy}") from None
        if len(text) > limits.LINE_LENGTH and text.find("\n", 0, limits.LINE_LENGTH + 1) < 0:
            limit = f"the limit of {limits.LINE_LENGTH:,} characters"
            raise fault(path, row, f"the line is longer than {limit}")
        if text and not chunk:
            text += "\n"  # the last line may lack its end
        end = text.rfind("\n") + 1
        block, rest = text[:end], text[end:]
        if block:  # files that were joined end to end each bring their byte order mark
            yield row, block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
            row += block.count("\n")


def lines(path: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    for row, block in blocks(path, encoding):
        yield from enumerate(block[:-1].split("\n"), row)


def read_lines(given: str) -> list[str]:
    """The stripped lines of a list of ids."""
    numbered = islice(lines(storage.resolve_input(given)), limits.CATALOGUE_SIZE + 1)
    if len(found := [line.strip() for _, line in numbered]) > limits.CATALOGUE_SIZE:
        raise InputError(f"{given} has more than the limit of {limits.CATALOGUE_SIZE:,} ids")
    return found
