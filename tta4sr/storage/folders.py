"""Output folders (datasets, models, runs), each described by a JSON manifest.

A folder is built in the hidden `.NAME.partial` beside it and then swapped in ("published"), so a
reader finds the old output or the new one, never a mix.
"""

import logging
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from tta4sr.errors import InputError
from tta4sr.storage import files, lease, local, s3
from tta4sr.storage.files import exists, read_json, remove, write_json
from tta4sr.storage.locations import beside, is_s3, join

# Files in the partial folder.
_KEY = "key"  # the resume key of the unfinished work
_READY = "ready.json"  # the new output is complete, and may have begun to replace the old


@dataclass(frozen=True)
class Format:
    """A kind of folder. Its manifest is a JSON file that carries `kind` and `format_version`."""

    kind: str
    manifest: str
    version: int
    made_by: str  # the command to suggest when the folder is missing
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
    """Call after reading a folder's files. Raises if it was replaced since `manifest` was read."""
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
    for file in files.all_files(source, recursive=True):
        if (inside := file.removeprefix(f"{source}/")).partition("/")[0] in kind.entries:
            files.copy(file, join(target, inside))
    check_unchanged(source, kind, manifest)
    write_json(join(target, kind.manifest), manifest)


def check_destination(folder: str, kind: Format) -> None:
    """Refuse an output folder that cannot be made, or that holds something of another kind."""
    files.check_writable(folder)
    _recover(folder)
    if not exists(folder):
        return
    cannot_rename = not is_s3(folder) and (os.path.ismount(folder) or Path(folder) == Path.cwd())
    if files.is_file(folder) or cannot_rename:
        raise InputError(f"{folder} cannot be replaced whole; choose a new folder as --out")
    manifest = join(folder, kind.manifest)
    if exists(manifest) and read_json(manifest).get("kind") == kind.kind:
        return
    if any(s3.all_files(folder, recursive=True) if is_s3(folder) else Path(folder).iterdir()):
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
    partial = _partial_folder(folder)
    key = join(partial, _KEY)
    with _locked(folder) as confirm_lock:
        _swap_if_ready(folder)
        resumed = exists(key) and files.read_bytes(key).decode() == resume_key
        if not resumed:
            if exists(key):
                logging.getLogger(__name__).warning(
                    f"warning: the unfinished work for {folder} had other inputs, options or code; "
                    "starting afresh"
                )
            remove(key)  # first, so that half-deleted work is never resumed
            remove(partial)
        # A subfolder per key, so that workers left over from a killed run cannot write into ours.
        subfolder = files.digest(resume_key or uuid.uuid4().hex)
        new, work = join(partial, subfolder, "new"), join(partial, subfolder, "work")
        files.make_folder(new)
        files.make_folder(work)
        if resume_key is not None and not resumed:
            files.write_bytes(key, resume_key.encode())
        try:
            yield Staging(new, work, resumed)
            s3.flush(new)  # logs that are still open belong to the output too
            confirm_lock()
            ready = {"new": new.removeprefix(partial), "entries": [kind.manifest, *kind.entries]}
            write_json(join(partial, _READY), ready)
        except BaseException:
            with suppress(OSError, InputError):
                s3.flush(new)
                confirm_lock()
                if resume_key is None:
                    remove(join(partial, _READY))
                    remove(partial)
            raise
        _swap_if_ready(folder)


def _partial_folder(folder: str) -> str:
    return beside(folder, "partial")


def _locked(folder: str) -> AbstractContextManager[Callable[[], None]]:
    """Yields a function that raises if the lock has been lost to another run."""
    refusal = InputError(f"another run is writing {folder}; wait for it, or use another folder")
    if is_s3(folder):
        return lease.held(*s3.filesystem(_partial_folder(folder)), refusal)
    return local.locked(_partial_folder(folder), refusal)


def _recover(folder: str) -> None:
    """Finish the swap of a run that was killed while publishing `folder`."""
    if exists(join(_partial_folder(folder), _READY)):
        with _locked(folder):
            _swap_if_ready(folder)


def _swap_if_ready(folder: str) -> None:
    partial = _partial_folder(folder)
    if exists(marker := join(partial, _READY)):
        ready = read_json(marker)
        remove(join(partial, _KEY))
        swap = s3.swap if is_s3(folder) else local.swap
        swap(partial + ready["new"], folder, ready["entries"])
        remove(marker)
        with suppress(OSError):
            remove(partial)
