"""Where files are, and how a folder is written aside and published whole.

A location is a string. Every read and write of a dataset, model or run goes through here.
"""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tta4sr.errors import InputError


@dataclass(frozen=True)
class Format:
    """A kind of folder. Its manifest is a JSON file that carries `kind` and `format_version`."""

    kind: str
    manifest: str
    version: int
    made_by: str
    entries: tuple[str, ...]  # what a rerun replaces; anything else in the folder is the user's


def home() -> Path:
    """What a relative output is relative to: the working folder, unless Ray will delete that."""
    if "working_dir_files" in Path.cwd().parts:
        return Path(os.environ.get("TTA4SR_HOME", "~/tta4sr")).expanduser()
    return Path.cwd()


def resolve_output(location: str) -> str:
    """An absolute location, which means the same in a worker with another working folder."""
    if "://" in location:
        raise InputError(f"{location}: only local and mounted paths are supported")
    return str((home() / Path(location).expanduser()).resolve())


def resolve_input(location: str) -> str:
    """As `resolve_output`, but a file that was uploaded with the job comes first."""
    path = Path(location).expanduser()
    return str(path.resolve()) if path.exists() else resolve_output(location)


def join(location: str, *parts: str) -> str:
    return "/".join([location.rstrip("/"), *parts])


def name(location: str) -> str:
    return location.rstrip("/").rpartition("/")[2]


def parent(location: str) -> str:
    return location.rstrip("/").rpartition("/")[0] or "/"


def exists(location: str) -> bool:
    return Path(location).exists()


def list_files(folder: str, suffix: str = "") -> list[str]:
    return sorted(str(path) for path in Path(folder).glob(f"[!.]*{suffix}") if path.is_file())


def remove(location: str) -> None:
    path = Path(location)
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def read_bytes(location: str) -> bytes:
    try:
        return Path(location).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {location}: {error.strerror}") from error


@contextmanager
def writing(location: str) -> Iterator[str]:
    """Yield a local path to write to. The file appears at `location` whole or not at all."""
    path = Path(location)
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield str(aside)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def write_bytes(location: str, content: bytes) -> None:
    with writing(location) as path:
        Path(path).write_bytes(content)


def copy(source: str, target: str) -> None:
    with writing(target) as path:
        shutil.copyfile(source, path)


@contextmanager
def scratch_beside(location: str) -> Iterator[str]:
    """A temporary folder that every worker who can reach `location` can reach too."""
    path = Path(location)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent, True) as folder:
        yield folder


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
        with pq.ParquetFile(location) as file:
            yield file
    except (OSError, pa.ArrowInvalid) as error:
        raise InputError(f"cannot read {location}: {str(error).splitlines()[0]}") from error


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
    with Path(location).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_manifest(folder: str, expected: Format) -> dict[str, Any]:
    location = join(folder, expected.manifest)
    if not exists(location):
        cause = f"has no {expected.manifest}" if exists(folder) else "does not exist"
        raise InputError(f"{expected.kind} {folder} {cause}; make one with {expected.made_by}")
    return check_version(read_json(location), location, expected.version)


def check_version(content: dict[str, Any], location: str, newest: int) -> dict[str, Any]:
    version = content.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{location} has no format_version, so tta4sr did not write it")
    if version > newest:
        raise InputError(
            f"{location} has format version {version} and this release reads up to {newest}; "
            "upgrade tta4sr"
        )
    return content


def write_manifest(folder: str, kind: Format, fields: dict[str, Any]) -> None:
    header = {"kind": kind.kind, "format_version": kind.version}
    write_json(join(folder, kind.manifest), header | fields)


def _check_parent(path: Path) -> None:
    nearest = next((folder for folder in path.parents if folder.exists()), path)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot create {path}: {nearest} is not a writable folder")


def check_file_destination(location: str) -> None:
    _check_parent(Path(location))
    if Path(location).is_dir():
        raise InputError(f"{location} is a folder; name a file as --out")


def check_destination(folder: str, kind: Format) -> None:
    """Refuse an output folder that cannot be made, or that holds something of another kind."""
    path = Path(folder)
    _check_parent(path)
    if not path.exists():
        return
    if path.is_file() or os.path.ismount(path) or path == Path.cwd():
        raise InputError(f"{folder} cannot be replaced whole; choose a new folder as --out")
    manifest = path / kind.manifest
    is_same_kind = manifest.exists() and read_json(str(manifest)).get("kind") == kind.kind
    if not is_same_kind and any(path.iterdir()):
        raise InputError(f"{folder} holds files and is not a tta4sr {kind.kind}; change --out")


@dataclass(frozen=True)
class Staging:
    folder: str  # becomes the output
    work: str  # checkpoints and the like; deleted once the output is published
    resumed: bool


@contextmanager
def publishing(folder: str, kind: Format, resume_key: str | None = None) -> Iterator[Staging]:
    """Yield a place to build `folder`, and put it there in one step if the block succeeds.

    With `resume_key`, unfinished work outlives a failure, and the next call with the same key finds
    it again. Work left under another key is discarded.
    """
    check_destination(folder, kind)
    target = Path(folder)
    aside = target.with_name(f".{target.name}.partial")
    new, old, work, key = aside / "new", aside / "old", aside / "work", aside / "key"
    with _locked(aside, folder):
        if old.exists():  # a publisher died in the middle of its swap
            _swap(new, target, old, kind)
            key.unlink(missing_ok=True)
        resumed = key.exists() and key.read_text() == resume_key
        if not resumed:
            for leftover in aside.iterdir():
                remove(str(leftover))
        new.mkdir(exist_ok=True)
        work.mkdir(exist_ok=True)
        if resume_key is not None:
            key.write_text(resume_key)
        try:
            yield Staging(str(new), str(work), resumed)
        except BaseException:
            if resume_key is None:
                shutil.rmtree(aside, ignore_errors=True)
            raise
        for unfinished in new.rglob(".*.tmp"):  # left by workers that were killed
            unfinished.unlink()
        _swap(new, target, old, kind)
        shutil.rmtree(aside, ignore_errors=True)


def _swap(new: Path, target: Path, old: Path, kind: Format) -> None:
    """Safe to call again after a crash at any line."""
    if new.exists():
        if target.exists():
            target.rename(old)
        new.rename(target)
    for entry in old.iterdir() if old.exists() else ():
        if entry.name not in (kind.manifest, *kind.entries):
            entry.rename(target / entry.name)


@contextmanager
def _locked(aside: Path, folder: str) -> Iterator[None]:
    """The kernel drops this lock with its process, so a dead run never blocks the next."""
    aside.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(aside, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"another run is writing {folder}; wait, or change --out") from error
        yield
    finally:
        os.close(descriptor)
