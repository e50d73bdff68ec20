"""Output folders (datasets, models, runs), each described by a JSON manifest.

A folder is built in the hidden `.NAME.partial` beside it and then swapped in ("published"). Only
the files that its format names are ever replaced, and only by a run that succeeds.
"""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from tta4sr.errors import InputError, warn
from tta4sr.storage import files, local, s3, swap
from tta4sr.storage.files import exists, read_json, remove, write_json
from tta4sr.storage.formats import Format
from tta4sr.storage.locations import is_s3, is_within, join, parent, resolve_input
from tta4sr.storage.unfinished import WorkGuard, check_may_discard

_FIRST_RELEASES_JOURNAL = "ready.json"  # its swap moved the user's own files too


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
    for path in kind.files_in(source)[:-1]:
        files.copy(join(source, path), join(target, path))
    check_unchanged(source, kind, manifest)
    write_json(join(target, kind.manifest), manifest)


def check_destination(folder: str, kind: Format, inputs: Iterable[str | None] = ()) -> None:
    """Refuse an output folder that cannot be written, that holds something of another kind, or in
    which a rerun would replace one of `inputs`."""
    files.check_writable(folder)
    _recover(folder)
    if not exists(folder):
        return
    cannot_rename = not is_s3(folder) and (os.path.ismount(folder) or Path(folder) == Path.cwd())
    if files.is_file(folder) or cannot_rename:
        raise InputError(f"{folder} cannot be replaced whole; choose a new folder as --out")
    manifest = join(folder, kind.manifest)
    is_ours = exists(manifest) and read_json(manifest).get("kind") == kind.kind
    if not is_ours and files.all_files(folder, recursive=True):
        raise InputError(f"{folder} holds files and is not a tta4sr {kind.kind}; change --out")
    replaced = [join(folder, path) for path in kind.files_in(folder)]
    for subfolder in () if is_s3(folder) else set(map(parent, replaced)):
        local.check_writable(subfolder)
    for given in map(resolve_input, filter(None, inputs)):
        if is_within(given, folder) and any(is_within(given, file) for file in replaced):
            raise InputError(f"--out {folder} would replace the input {given}; change --out")


@dataclass(frozen=True)
class Staging:
    folder: str  # becomes the output
    work: str  # checkpoints and the like; deleted once the output is published
    resumed: bool


@contextmanager
def publishing(
    folder: str, kind: Format, resume_key: str | None = None, guard: WorkGuard | None = None
) -> Iterator[Staging]:
    """Yield a place to build `folder`, and put it there if the block succeeds.

    With `resume_key`, unfinished work outlives a failure, and the next call with the same key finds
    it again. Work left under another key is discarded, unless its `guard` forbids that.
    """
    check_destination(folder, kind)
    partial = swap.partial_folder(folder)
    key = join(partial, swap.KEY)
    with _locked(folder) as confirm_lock:
        swap.recover(partial, folder)
        resumed = exists(key) and files.read_bytes(key).decode() == resume_key
        if not resumed:
            if exists(key):
                check_may_discard(partial, folder, guard)
                warn(
                    f"the unfinished work for {folder} had other inputs, options or code; "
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
        if guard:
            guard.write(partial)
        try:
            yield Staging(new, work, resumed)
            s3.flush(new)  # logs that are still open belong to the output too
            confirm_lock()
            swap.swap(partial, subfolder, folder, kind)
        except BaseException:
            with suppress(OSError, InputError):
                s3.flush(new)
                confirm_lock()
                if resume_key is None and not exists(join(partial, swap.JOURNAL)):
                    remove(partial)
            raise
        with suppress(OSError):  # the output is in place, so the run has not failed
            for leftover in key, join(partial, swap.JOURNAL), partial:
                remove(leftover)


def _locked(folder: str) -> AbstractContextManager[Callable[[], None]]:
    return files.locked(swap.partial_folder(folder), folder)


def _recover(folder: str) -> None:
    """Put back the output that a run was replacing when it was killed."""
    partial = swap.partial_folder(folder)
    if exists(join(partial, _FIRST_RELEASES_JOURNAL)):
        raise InputError(
            f"an earlier release stopped while it replaced {folder}; take what you need from "
            f"{partial}, and then delete that folder"
        )
    if exists(join(partial, swap.JOURNAL)):
        with _locked(folder):
            swap.recover(partial, folder)
