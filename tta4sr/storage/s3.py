"""File operations on s3:// URIs. An object appears whole, but nothing can be renamed or locked."""

import io
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import pyarrow.fs
from pyarrow.fs import FileSelector, FileType

from tta4sr.core import environment
from tta4sr.errors import InputError
from tta4sr.storage import lease
from tta4sr.storage.locations import S3, beside, join, name, parent

_REMEDY = "check the bucket, the credentials, AWS_REGION and AWS_ENDPOINT_URL"
_BYTES_PER_READ = 2**22
_LARGEST_COPY = 5 * 10**9  # bytes; S3 refuses to copy a larger object in one request
_COPIES_AT_ONCE = 16
_ONLY_REQUIRED_CHECKSUMS = {
    "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
    "AWS_RESPONSE_CHECKSUM_VALIDATION": "when_required",
}
# Waits double from 25 ms, so twelve retries last about two minutes.
_QUICK, _PATIENT = (
    pyarrow.fs.AwsStandardS3RetryStrategy(3),
    pyarrow.fs.AwsDefaultS3RetryStrategy(12),
)
_retries = _QUICK
_appended: dict[str, str] = {}  # URI -> the local file that is appended to until it is uploaded


def filesystem(location: str) -> tuple[pyarrow.fs.FileSystem, str]:
    key = location.removeprefix(S3)
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return _connect(key.partition("/")[0], endpoint or None, region, os.getpid()), key


def outlast_outages() -> None:
    """Retry for minutes. For workers: their driver reached the store, so its address is right."""
    global _retries
    if _retries is _QUICK:
        _retries = _PATIENT
        _connect.cache_clear()


@cache
def _connect(bucket: str, endpoint: str | None, region: str, process: int) -> pyarrow.fs.FileSystem:
    """Cached per `process`, because a forked child must not share its parent's connections."""
    store = _client(endpoint, region)
    try:
        store.get_file_info(bucket)
    except OSError as error:  # any other cause shows again at the first real request
        if elsewhere := re.search(r"bucket is located in '([\w-]+)'", str(error)):
            return _client(endpoint, elsewhere[1])
    return store


def _client(endpoint: str | None, region: str) -> pyarrow.fs.FileSystem:
    # Google Cloud Storage and older MinIO reject the checksums that the SDK adds by default.
    with environment.defaulting(_ONLY_REQUIRED_CHECKSUMS if endpoint else {}):
        return pyarrow.fs.S3FileSystem(
            endpoint_override=endpoint,
            region=region,
            connect_timeout=5,
            request_timeout=30,
            retry_strategy=_retries,
            allow_delayed_open=True,  # a small object then takes one request instead of three
        )


def info(location: str) -> pyarrow.fs.FileInfo:
    try:
        store, key = filesystem(location)
        return store.get_file_info(key)
    except OSError as error:
        raise OSError(f"cannot reach {location}: {error}; {_REMEDY}") from error


def all_files(folder: str, recursive: bool = False) -> list[str]:
    store, key = filesystem(folder)
    found = store.get_file_info(FileSelector(key, allow_not_found=True, recursive=recursive))
    return [S3 + entry.path for entry in found if entry.is_file]


def glob(pattern: str) -> list[str]:
    from fsspec.implementations.arrow import ArrowFSWrapper

    store, key = filesystem(pattern)
    return [S3 + match for match in ArrowFSWrapper(store).glob(key)]


def remove(location: str) -> None:
    (store, key), kind = filesystem(location), info(location).type
    if kind == FileType.Directory:
        try:
            store.delete_dir(key)
        except OSError:  # Google Cloud Storage cannot delete several objects in one request
            for entry in store.get_file_info(FileSelector(key)):
                remove(S3 + entry.path)
            store.delete_dir(key)
    elif kind == FileType.File:
        store.delete_file(key)


def open_binary(location: str) -> BinaryIO:
    store, key = filesystem(location)
    return io.BufferedReader(store.open_input_file(key), _BYTES_PER_READ)


@contextmanager
def _temporary(location: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="tta4sr-") as folder:
        yield join(folder, name(location))


def _download(location: str, path: str) -> None:
    with open_binary(location) as source, Path(path).open("wb") as target:
        shutil.copyfileobj(source, target, 4 * _BYTES_PER_READ)


def _upload(path: str, location: str) -> None:
    """Not `pyarrow.fs.copy_files`: it ignores the errors that come when the stream is closed."""
    store, key = filesystem(location)

    def send() -> None:
        with pyarrow.memory_map(path) as file, store.open_output_stream(key) as stream:
            stream.write(file.read_buffer())

    # In a thread, out of the reach of Ctrl-C, which would close the stream and store half a file.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(send).result()
    _check_size(location, Path(path).stat().st_size)


def _check_size(location: str, size: int) -> None:
    if (stored := info(location).size) != size:
        raise OSError(f"the store kept {stored or 0:,} of the {size:,} bytes of {location}")


@contextmanager
def local_copy(location: str) -> Iterator[str]:
    with _temporary(location) as path:
        _download(location, path)
        yield path


@contextmanager
def writing(location: str) -> Iterator[str]:
    with _temporary(location) as path:
        yield path
        _upload(path, location)


@contextmanager
def appending(location: str) -> Iterator[str]:
    with _temporary(location) as path:
        Path(path).touch()
        if info(location).type != FileType.NotFound:
            _download(location, path)
        _appended[location] = path
        try:
            yield path
        finally:
            flush(parent(location))


def flush(folder: str) -> None:
    """Upload the files under `folder` that are being appended to. Later appends are lost."""
    for location in [key for key in _appended if key.startswith(f"{folder}/")]:
        _upload(_appended.pop(location), location)


def check_writable(location: str) -> None:
    if "/" not in location.removeprefix(S3):
        raise InputError(f"{location} is a whole bucket; add a name to --out")
    try:
        store, key = filesystem(beside(location, f"{uuid.uuid4().hex[:8]}.tmp"))
        store.open_output_stream(key).close()
        store.delete_file(key)
    except OSError as error:
        raise InputError(f"cannot create {location}: {error}; {_REMEDY}") from error


def copy_files(paths: Sequence[str], source: str, target: str) -> None:
    """Copy these paths inside `source` to `target`."""
    with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        list(pool.map(lambda path: _copy(join(source, path), join(target, path)), paths))


def remove_files(paths: Sequence[str], folder: str) -> None:
    for path in paths:
        remove(join(folder, path))


def locked(stem: str, refusal: InputError) -> AbstractContextManager[Callable[[], None]]:
    return lease.held(*filesystem(stem), refusal)


def _copy(source: str, target: str) -> None:
    if (size := info(source).size or 0) > _LARGEST_COPY:
        with local_copy(source) as path:
            _upload(path, target)
    else:
        store, key = filesystem(source)
        store.copy_file(key, target.removeprefix(S3))
        _check_size(target, size)
