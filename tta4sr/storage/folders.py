"""Datasets, models and runs: folders with a manifest, written aside and published whole."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from tta4sr.errors import InputError
from tta4sr.storage.files import (
    copy,
    digest,
    exists,
    read_bytes,
    read_json,
    remove,
    store,
    write_bytes,
    write_json,
)
from tta4sr.storage.locations import beside, join

_KEY = "key"  # what the unfinished work was made from
_READY = "ready.json"  # the new output is whole, and may have begun to replace the old


@dataclass(frozen=True)
class Format:
    """A kind of folder. Its manifest is a JSON file that carries `kind` and `format_version`."""

    kind: str
    manifest: str
    version: int
    made_by: str
    entries: tuple[str, ...]  # what a rerun replaces; anything else in the folder is the user's


def read_manifest(folder: str, expected: Format) -> dict[str, Any]:
    location = join(folder, expected.manifest)
    if not exists(location):
        _recover(folder)
        if not exists(location):
            cause = f"has no {expected.manifest}" if exists(folder) else "does not exist"
            raise InputError(f"{expected.kind} {folder} {cause}; make one with {expected.made_by}")
    return check_version(read_json(location), location, expected.version)


def check_unchanged(folder: str, kind: Format, manifest: dict[str, Any]) -> None:
    """Call after reading a folder's files: they all belong to `manifest`, or this raises."""
    if read_manifest(folder, kind) != manifest:
        raise InputError(f"{kind.kind} {folder} was replaced while it was being read; start again")


@dataclass(frozen=True)
class Folder:
    """A published folder, with its manifest as it was when the folder was opened."""

    format: ClassVar[Format]
    location: str
    manifest: dict[str, Any]

    @classmethod
    def open(cls, location: str) -> Self:
        return cls(location, read_manifest(location, cls.format))

    @property
    def fingerprint(self) -> str:
        return self.manifest["fingerprint"]

    def check_unchanged(self) -> None:
        check_unchanged(self.location, self.format, self.manifest)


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


def copy_folder(source: str, target: str, kind: Format) -> None:
    """The manifest is copied last, so a target that has one is whole."""
    manifest = read_manifest(source, kind)
    for file in store(source).files(source, recursive=True):
        if (inside := file.removeprefix(f"{source}/")).partition("/")[0] in kind.entries:
            copy(file, join(target, inside))
    check_unchanged(source, kind, manifest)
    write_json(join(target, kind.manifest), manifest)


def check_destination(folder: str, kind: Format) -> None:
    """Refuse an output folder that cannot be made, or that holds something of another kind."""
    place = store(folder)
    place.check_writable(folder)
    _recover(folder)
    if not exists(folder):
        return
    if place.is_file(folder) or not place.is_replaceable(folder):
        raise InputError(f"{folder} cannot be replaced whole; choose a new folder as --out")
    manifest = join(folder, kind.manifest)
    is_same_kind = exists(manifest) and read_json(manifest).get("kind") == kind.kind
    if not is_same_kind and not place.is_empty(folder):
        raise InputError(f"{folder} holds files and is not a tta4sr {kind.kind}; change --out")


@dataclass(frozen=True)
class Staging:
    folder: str  # becomes the output
    work: str  # checkpoints and the like; deleted once the output is published
    resumed: bool


@contextmanager
def publishing(folder: str, kind: Format, resume_key: str | None = None) -> Iterator[Staging]:
    """Yield a place to build `folder`, and put it there if the block succeeds.

    With `resume_key`, unfinished work outlives a failure, and the next call with the same key finds
    it again. Work left under another key is discarded.
    """
    check_destination(folder, kind)
    place, aside = store(folder), _aside(folder)
    key = join(aside, _KEY)
    with _locked(folder) as confirm_lock:
        _put_in_place(folder)
        resumed = exists(key) and read_bytes(key).decode() == resume_key
        if not resumed:
            remove(key)  # first, so that half-deleted work is never resumed
            remove(aside)
        # One place per key, so that a dead run's last workers cannot write into another's.
        own = digest(resume_key or uuid.uuid4().hex)
        new, work = join(aside, own, "new"), join(aside, own, "work")
        place.make_folder(new)
        place.make_folder(work)
        if resume_key is not None and not resumed:
            write_bytes(key, resume_key.encode())
        try:
            yield Staging(new, work, resumed)
            place.flush(new)
            confirm_lock()
            ready = {"new": new.removeprefix(aside), "entries": [kind.manifest, *kind.entries]}
            write_json(join(aside, _READY), ready)
        except BaseException:
            with suppress(OSError, InputError):
                place.flush(new)
                confirm_lock()
                if resume_key is None:
                    remove(join(aside, _READY))
                    remove(aside)
            raise
        _put_in_place(folder)


def _aside(folder: str) -> str:
    return beside(folder, "partial")


def _locked(folder: str) -> AbstractContextManager[Callable[[], None]]:
    refusal = InputError(f"another run is writing {folder}; wait for it, or use another folder")
    return store(folder).locked(_aside(folder), refusal)


def _recover(folder: str) -> None:
    """Finish for a publisher that died in the middle of its swap."""
    if exists(join(_aside(folder), _READY)):
        with _locked(folder):
            _put_in_place(folder)


def _put_in_place(folder: str) -> None:
    aside = _aside(folder)
    if exists(marker := join(aside, _READY)):
        ready = read_json(marker)
        remove(join(aside, _KEY))
        store(folder).swap(aside + ready["new"], folder, ready["entries"])
        remove(marker)
        with suppress(OSError):
            remove(aside)
