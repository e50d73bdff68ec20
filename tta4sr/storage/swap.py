"""Puts a new output's files in the place of the old one's, or else puts the old ones back.

The manifest leaves first and arrives last, so a folder that has one is whole. Meanwhile a journal
points to a whole backup of the old files, for readers, and for the next writer to undo a swap whose
process was killed. The user's own files are never touched.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from tta4sr.errors import InputError
from tta4sr.storage import files, local, s3
from tta4sr.storage.formats import Format
from tta4sr.storage.locations import S3, beside, is_s3, join, parent

# Files in the partial folder.
JOURNAL = "swap.json"
KEY = "key"  # the resume key of the unfinished work


@dataclass(frozen=True)
class _Journal:
    stage: str  # the subfolder of the partial folder that has `new`, and gets `old`
    manifest: str
    old: list[str]  # paths inside the output, the manifest last
    new: list[str]


def partial_folder(folder: str) -> str:
    return beside(folder, "partial")


def swap(partial: str, stage: str, folder: str, kind: Format) -> None:
    new, backup = join(partial, stage, "new"), join(partial, stage, "old")
    journal = _Journal(stage, kind.manifest, kind.files_in(folder), kind.files_in(new))
    (s3 if is_s3(folder) else local).copy_files(journal.old, folder, backup)
    if is_s3(folder):  # the manifest is about to be deleted, so make sure that it can be put back
        _transfer(journal.old[-1:], backup, folder)
    try:
        files.write_json(join(partial, JOURNAL), asdict(journal))
        _discard([kind.manifest], folder)
        _transfer(journal.new[:-1], new, folder)
        _discard([path for path in journal.old if path not in journal.new], folder)
        _transfer(journal.new[-1:], new, folder)
    except BaseException:
        with suppress(OSError, InputError):  # the journal stays, so the next command tries again
            _undo(partial, folder, journal)
        raise


def backup_of(location: str) -> str | None:
    """Where the old version of a file or folder is, if it lies in a swap that has not ended."""
    folder = location
    while folder != "/" and "/" in folder.removeprefix(S3):  # up to the root, or the bucket
        if files.exists(file := join(partial := partial_folder(folder), JOURNAL)):
            journal = _Journal(**files.read_json(file))
            if journal.old and not files.exists(join(folder, journal.manifest)):
                return join(partial, journal.stage, "old") + location.removeprefix(folder)
        folder = parent(folder)
    return None


def recover(partial: str, folder: str) -> None:
    """Undo a swap that stopped half-way. Call it with the lock held."""
    if files.exists(location := join(partial, JOURNAL)):
        journal = _Journal(**files.read_json(location))
        if not files.exists(join(folder, journal.manifest)):
            _undo(partial, folder, journal)
        else:
            new = join(partial, journal.stage, "new")
            is_moved = not files.exists(join(new, journal.manifest))
            if is_moved or (is_s3(new) and _is_copy(journal.manifest, new, folder)):
                files.remove(join(partial, KEY))  # it had ended, so there is nothing to resume
        files.remove(location)


def _undo(partial: str, folder: str, journal: _Journal) -> None:
    """Safe to call again after a crash at any line."""
    new, backup = join(partial, journal.stage, "new"), join(partial, journal.stage, "old")
    if is_s3(folder):
        changed = [path for path in journal.old if not _is_copy(path, backup, folder)]
        if changed:
            files.remove(join(folder, journal.manifest))
        _discard([path for path in journal.new[::-1] if path not in journal.old], folder)
        _transfer([path for path in changed if path != journal.manifest], backup, folder)
        _transfer(journal.old[-1:] if changed else [], backup, folder)
    else:
        moved_in = [path for path in journal.new[::-1] if not files.exists(join(new, path))]
        _transfer(moved_in, folder, new)  # and not deleted, since a rerun may resume from them
        gone = [path for path in journal.old if not files.exists(join(folder, path))]
        local.copy_files(gone, backup, folder)
    files.remove(join(partial, JOURNAL))


def _is_copy(path: str, source: str, target: str) -> bool:
    copy = join(target, path)
    return files.exists(copy) and files.sha256(copy) == files.sha256(join(source, path))


def _transfer(paths: Sequence[str], source: str, target: str) -> None:
    """S3 cannot move an object, so there the source keeps its own."""
    (s3.copy_files if is_s3(source) else local.move_files)(paths, source, target)


def _discard(paths: Sequence[str], folder: str) -> None:
    if is_s3(folder):
        for path in paths:
            files.remove(join(folder, path))
    else:
        local.remove_files(paths, folder)
