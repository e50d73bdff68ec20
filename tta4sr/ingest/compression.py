"""Opens a file's content, compressed or not, and names the kinds of file that cannot be read."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import pyarrow as pa

from tta4sr import limits, storage
from tta4sr.errors import InputError

_HEAD = 265  # bytes; a tar archive has its mark at the end of them
_EXPORT, _UNPACK = "export it as CSV or Parquet", "unpack it, and give the file or folder"
# What a file starts with -> what it is.
_UNREAD = {
    rb"\xd0\xcf\x11\xe0": f"an Excel workbook; {_EXPORT}",
    rb"SQLite format 3": f"a SQLite database; {_EXPORT}",
    rb"ARROW1\0|FEA1.{0,60}\0|\xff{4}": f"an Arrow file; {_EXPORT}",
    rb"Obj\x01": f"an Avro file; {_EXPORT}",
    rb"(?s)ORC.{0,60}[\x00-\x08]": f"an ORC file; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a pickle, which is never opened; {_EXPORT}",
    rb"\x93NUMPY": f"a NumPy array; {_EXPORT}",
    rb"7z\xbc\xaf": f"a 7-Zip archive; {_UNPACK}",
    rb"Rar!\x1a": f"a RAR archive; {_UNPACK}",
    rb"\x04\x22\x4d\x18": f"compressed with LZ4; {_UNPACK}",
    rb"(?s).{257}ustar *\0": f"a tar archive; {_UNPACK}",
}


class DamagedArchive(Exception):
    """Compressed data that ends early or makes no sense. Its text is the kind of compression."""


# zipfile raises a RuntimeError for a password, and for a method that it lacks.
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


def _only_member(file: BinaryIO, path: str) -> Any:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)[._]", name)]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        raise InputError(f"{path} is an Excel workbook or another office document; {_EXPORT}")
    if len(names) != 1:
        raise InputError(f"{path} is a zip archive of {len(names)} files; {_UNPACK}")
    return archive.open(names[0])


_COMPRESSIONS: dict[str, tuple[bytes, Callable[[BinaryIO, str], Any]]] = {
    "gzip": (rb"\x1f\x8b", lambda file, _: gzip.GzipFile(fileobj=file)),
    "bzip2": (rb"BZh\d(1AY&SY|\x17rE8P)", lambda file, _: bz2.BZ2File(file)),
    "xz": (rb"\xfd7zXZ", lambda file, _: lzma.LZMAFile(file)),  # noqa: SIM115
    "zstd": (rb"\x28\xb5\x2f\xfd", lambda file, _: pa.CompressedInputStream(file, "zstd")),
    "zip": (rb"PK(\x03\x04|\x05\x06)", _only_member),
}


@contextmanager
def open_content(path: str) -> Iterator[BinaryIO]:
    """What a file holds, by its first bytes and whatever its name."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(storage.open_binary(path))
        for kind, (mark, opener) in _COMPRESSIONS.items():
            if re.match(mark, file.peek(_HEAD)):
                with _blaming(kind):
                    unpacked = stack.enter_context(opener(file, path))
                file = io.BufferedReader(_Unpacking(unpacked, file, kind, path))
                break
        for mark, what in _UNREAD.items():
            if re.match(mark, file.peek(_HEAD)):
                raise InputError(f"{path} is {what}")
        yield file


def check_expansion(path: str, content: int, stored: int) -> None:
    if content > max(limits.ANY_EXPANSION_UP_TO, limits.EXPANSION * stored):
        raise InputError(
            f"{path} expands to over {limits.EXPANSION} times its size, which is the limit; "
            "if it is a real log, give it uncompressed"
        )


@contextmanager
def _blaming(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise DamagedArchive(kind) from error


class _Unpacking(io.RawIOBase):
    """Stops as soon as the content has outgrown the part of the file that it came from."""

    def __init__(self, unpacked: Any, stored: BinaryIO, kind: str, path: str) -> None:
        self.unpacked, self.stored, self.kind, self.path = unpacked, stored, kind, path
        self.size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _blaming(self.kind):
            count = self.unpacked.readinto(buffer)
        self.size += count
        check_expansion(self.path, self.size, self.stored.tell())
        return count
