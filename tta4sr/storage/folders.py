"""Reads output folders (datasets, models, runs, policies), each described by a JSON manifest.

Another process may be replacing a folder while it is read: see swap.py.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from tta4sr.errors import InputError
from tta4sr.storage import files, s3, swap
from tta4sr.storage.files import exists, read_json, write_json
from tta4sr.storage.locations import is_s3, join, name, parent, resolve_input
from tta4sr.storage.migrations import migrated

PARTS = "part-#.parquet"  # the shards of a table
LOG = "logs/ray.log"
_MOST_TRIES = 100
_NO_SUCH_PLACE = OSError, ValueError  # what a user gave need not be a location at all

Result = TypeVar("Result")


@dataclass(frozen=True)
class Format:
    """A kind of folder. Its manifest is a JSON file that carries `kind` and `format_version`."""

    kind: str
    manifest: str
    version: int
    made_by: str  # the command to suggest when the folder is missing
    # Its other files, with # for a number such as 00007 and * for a name. The rest are the user's.
    entries: tuple[str, ...]

    def describes(self, folder: str) -> bool:
        """Whether `folder` has this format's manifest, and not just a file of the same name."""
        manifest = join(folder, self.manifest)
        return exists(manifest) and read_json(manifest).get("kind") == self.kind

    def files_in(self, folder: str) -> list[str]:
        """The paths inside `folder` of the files that this format names, the manifest last."""
        wildcards = [entry.replace("#", "*") for entry in (*self.entries, self.manifest)]
        paths = sorted(
            file.removeprefix(f"{folder}/") for file in files.matching(folder, wildcards)
        )
        named = [path for path in paths if any(_fits(path, entry) for entry in self.entries)]
        return named + [self.manifest] * (self.manifest in paths)


def list_parts(folder: str) -> list[str]:
    """A table's shards in order, without any other file that someone has put beside them."""
    return [file for file in files.list_files(folder) if _fits(name(file), PARTS)]


def _fits(path: str, entry: str) -> bool:
    pattern = re.escape(entry).replace(r"\#", r"\d{5,}").replace(r"\*", "[^/]+")
    return re.fullmatch(pattern, path) is not None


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


def read_manifest(folder: str, expected: Format) -> dict[str, Any]:
    location = join(folder, expected.manifest)
    if not exists(location):
        restore(folder)
        if not exists(location):
            cause = f"has no {expected.manifest}" if exists(folder) else "does not exist"
            raise InputError(f"{expected.kind} {folder} {cause}; make one with {expected.made_by}")
    return read_manifest_file(location, expected)


def read_manifest_file(location: str, expected: Format) -> dict[str, Any]:
    """The manifest with the current version's fields, whichever release wrote it."""
    return migrated(expected.kind, check_version(read_json(location), location, expected.version))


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


def check_unchanged(folder: str, kind: Format, manifest: dict[str, Any]) -> None:
    """Call after reading a folder's files. Raises if it was replaced since `manifest` was read."""
    if read_manifest(folder, kind) != manifest:
        raise InputError(f"{kind.kind} {folder} was replaced while it was being read; start again")


def write_manifest(folder: str, kind: Format, fields: dict[str, Any]) -> None:
    header = {"kind": kind.kind, "format_version": kind.version}
    write_json(join(folder, kind.manifest), header | fields)


def copy_folder(source: str, target: str, kind: Format) -> None:
    """The manifest is copied last, so a target that has one is whole."""
    manifest = read_manifest(source, kind)
    as_stored = files.read_bytes(join(source, kind.manifest))
    for path in kind.files_in(source)[:-1]:
        files.copy(join(source, path), join(target, path))
    check_unchanged(source, kind, manifest)
    files.write_bytes(join(target, kind.manifest), as_stored)


def restore(folder: str) -> None:
    """Put back the output that a run was replacing when it was killed."""
    if exists(swap.journal_file(folder)):
        with swap.locked(folder):
            swap.recover(folder)


def read_whole(given: str | None, kind: Format, read: Callable[[Any], Result]) -> Result:
    """What `read(given)` makes of the old output or the new one, never of a mix.

    `given` names a folder of this kind, or its manifest. `read` must raise if the files do not fit
    each other, and be done with them when it returns. It is called again if they change under it,
    and with the old files' backup while a swap is under way or dead. It takes no lock, and
    writes nothing.
    """
    if not given:
        return read(given)
    source = given
    for _ in range(_MOST_TRIES):
        before = stamps(source, kind)
        try:
            result = read(source)
        except Exception:
            tried, source = source, _backup(given) or given
            if source == tried and stamps(source, kind) == before:
                raise
        else:
            if stamps(source, kind) == before:
                return result
    raise InputError(f"{given} was replaced {_MOST_TRIES} times while it was being read; try again")


def _backup(given: str) -> str | None:
    with suppress(*_NO_SUCH_PLACE):
        return swap.backup_of(resolve_input(given))
    return None


def stamps(given: str, kind: Format) -> list[object]:
    """Changes whenever one of the files is replaced."""
    with suppress(*_NO_SUCH_PLACE):
        location = resolve_input(given)
        folder = parent(location) if files.is_file(location) else location
        return [_stamp(join(folder, path)) for path in (kind.manifest, *kind.entries)]
    return []


def _stamp(file: str) -> object:
    if is_s3(file):
        found = s3.info(file)
        return found.size, found.mtime_ns
    with suppress(FileNotFoundError):
        status = Path(file).stat()
        return status.st_ino, status.st_mtime_ns  # a disk's clock alone can be too coarse
    return None
