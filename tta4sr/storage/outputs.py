"""Writes outputs, so that only a run that succeeds replaces one.

A folder is built in the hidden `.NAME.partial` beside it and then swapped in ("published"). Only
the files that its format names are replaced. A single file is built in a scratch folder beside it.
"""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyarrow.fs import FileSelector

from tta4sr.errors import InputError, warn
from tta4sr.storage import files, local, s3, swap
from tta4sr.storage.files import exists, read_json, remove
from tta4sr.storage.folders import Format, restore
from tta4sr.storage.locations import beside, is_s3, is_within, join, parent, resolve_input

_OPTIONS = "options.json"  # a WorkGuard, in the partial folder
_SCRATCH = re.compile(r"(\..+)\.[0-9a-f]{8}\.scratch")
_HALF_WRITTEN = re.compile(r"(\..+)\.[0-9a-f]{8}\.tmp")


@dataclass(frozen=True)
class Staging:
    folder: str  # becomes the output
    work: str  # checkpoints and the like; deleted once the output is published
    resumed: bool


@dataclass(frozen=True)
class WorkGuard:
    """Keeps a run with other options from discarding what an interrupted one had finished."""

    # By flag name. Inputs go by location: once one is replaced, its work cannot be resumed anyway.
    options: dict[str, Any]
    finished: str  # a wildcard for the files in `Staging.work` that are worth keeping
    force: bool | None = None  # None if the command has no --force

    @property
    def texts(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.options.items()}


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
    with swap.locked(folder) as confirm_lock:
        if exists(join(partial, "ready.json")):  # release 306d0fe moved the user's own files there
            raise InputError(
                f"an earlier release stopped while it replaced {folder}; take what you need from "
                f"{partial}, and then delete that folder"
            )
        swap.recover(folder)
        resumed = exists(key) and files.read_bytes(key).decode() == resume_key
        if not resumed:
            if exists(key):
                _check_may_discard(partial, folder, guard)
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
            fields = {"options": guard.texts, "finished": guard.finished}
            files.write_json(join(partial, _OPTIONS), fields)
        try:
            yield Staging(new, work, resumed)
            s3.flush(new)  # logs that are still open belong to the output too
            confirm_lock()
            paths = kind.files_in(folder), kind.files_in(new)
            swap.swap(folder, swap.Journal(subfolder, kind.manifest, *paths))
        except BaseException:
            with suppress(OSError, InputError):
                s3.flush(new)
                confirm_lock()
                if resume_key is None and not exists(swap.journal_file(folder)):
                    remove(partial)
            raise
        with suppress(OSError):  # the output is in place, so the run has not failed
            # `partial` comes last: on NFS, a log that is still open keeps it from being removed.
            backup = join(partial, subfolder, "old")
            for leftover in key, swap.journal_file(folder), work, backup, partial:
                remove(leftover)


def _check_may_discard(partial: str, folder: str, guard: WorkGuard | None) -> None:
    if (guard and guard.force) or not exists(file := join(partial, _OPTIONS)):
        return
    earlier, now = read_json(file), guard.texts if guard else {}
    before = earlier["options"]
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    if changed and files.matching(partial, [f"*/work/{earlier['finished']}"]):
        cause = "another command"
        if name := next((name for name in changed if name in before and name in now), None):
            flag, value = "--" + name.replace("_", "-"), before[name]
            is_showable = len(value) <= 200 and value not in ("None", "True", "False")
            cause = f"a run with {flag} {value}" if is_showable else f"a run with another {flag}"
        remedy = "add --force" if guard and guard.force is not None else f"delete {partial}"
        raise InputError(
            f"{folder} has the unfinished work of {cause}; run that again to resume it, change "
            f"--out, or {remedy} to discard it"
        )


def check_destination(folder: str, kind: Format, inputs: Iterable[str | None] = ()) -> None:
    """Refuse an output folder that cannot be written, that holds something of another kind, or in
    which a rerun would replace one of `inputs`."""
    files.store_of(folder).check_writable(folder)
    restore(folder)
    if not exists(folder):
        return
    cannot_rename = not is_s3(folder) and (os.path.ismount(folder) or Path(folder) == Path.cwd())
    if files.is_file(folder) or cannot_rename:
        raise InputError(f"{folder} cannot be replaced whole; choose a new folder as --out")
    if not kind.describes(folder) and files.all_files(folder, recursive=True):
        raise InputError(f"{folder} holds files and is not a tta4sr {kind.kind}; change --out")
    replaced = [join(folder, path) for path in kind.files_in(folder)]
    for subfolder in () if is_s3(folder) else set(map(parent, replaced)):
        local.check_writable(subfolder)
    for given in map(resolve_input, filter(None, inputs)):
        if is_within(given, folder) and any(is_within(given, file) for file in replaced):
            raise InputError(f"--out {folder} would replace the input {given}; change --out")


def check_file_destination(location: str, inputs: Iterable[str | None] = ()) -> None:
    """Refuse a file that cannot be written, or that is one of `inputs` or inside one."""
    for given in map(resolve_input, filter(None, inputs)):
        if is_within(location, given):
            where = "the" if files.is_file(given) else "inside the"
            raise InputError(f"--out {location} is {where} input {given}; choose another place")
    if exists(location) and not files.is_file(location):
        raise InputError(f"{location} is a folder; name a file as --out")
    files.store_of(location).check_writable(location)


@contextmanager
def scratch_beside(location: str) -> Iterator[str]:
    """Yield a temporary folder next to `location`. It is locked for as long as its run lives."""
    with suppress(OSError):
        _remove_abandoned(parent(location))
    folder = beside(location, f"{uuid.uuid4().hex[:8]}.scratch")
    with files.locked(folder, location) as confirm_lock:
        confirm_lock()
        files.make_folder(folder)
        try:
            yield folder
        finally:
            with suppress(OSError):
                remove(folder)


def _remove_abandoned(folder: str) -> None:
    """Delete killed runs' scratch, which holds users' events. Any output's, as names may vary."""
    system, path = files.filesystem(folder)
    names = [entry.base_name for entry in system.get_file_info(FileSelector(path))]
    dead, live = set(), set()
    for found in filter(None, map(_SCRATCH.fullmatch, names)):
        try:
            with files.locked(scratch := join(folder, found[0]), scratch):
                remove(scratch)
            dead.add(found[1])
        except (InputError, OSError):  # in use, or another user's
            live.add(found[1])
    for found in filter(None, map(_HALF_WRITTEN.fullmatch, names)):
        if found[1] in dead - live:
            remove(join(folder, found[0]))
