"""Puts a new output's files in the place of the old one's, or else puts the old ones back.

The manifest leaves first and arrives last, so a folder that has one is whole. Meanwhile a journal
points to a whole backup of the old files, for readers, and for the next writer to undo a swap whose
process was killed. Files are copied and never moved, since S3 cannot move them; on a disk the copy
is a hard link. The user's own files are never touched.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass

from tta4sr.errors import InputError
from tta4sr.storage import files
from tta4sr.storage.locations import S3, beside, is_s3, join, parent

KEY = "key"  # the resume key of the unfinished work, in the partial folder


@dataclass(frozen=True)
class Journal:
    stage: str  # the subfolder of the partial folder that has `new`, and gets `old`
    manifest: str
    old: list[str]  # paths inside the output, the manifest last
    new: list[str]


def partial_folder(folder: str) -> str:
    """Where the next version of `folder` is built."""
    return beside(folder, "partial")


def locked(folder: str) -> AbstractContextManager[Callable[[], None]]:
    """The lock of the one run that may write `folder`."""
    return files.locked(partial_folder(folder), folder)


def swap(folder: str, journal: Journal) -> None:
    """Call it with the lock held, and remove the journal afterwards."""
    store, (new, backup) = files.store_of(folder), _new_and_backup(folder, journal)
    store.copy_files(journal.old, folder, backup)
    if is_s3(folder):  # the manifest is about to be deleted, so make sure that it can be put back
        store.copy_files(journal.old[-1:], backup, folder)
    try:
        files.write_json(journal_file(folder), asdict(journal))
        store.remove_files([journal.manifest], folder)
        store.copy_files(journal.new[:-1], new, folder)
        store.remove_files([path for path in journal.old if path not in journal.new], folder)
        store.copy_files(journal.new[-1:], new, folder)
    except BaseException:
        with suppress(OSError, InputError):  # the journal stays, so the next command tries again
            _undo(folder, journal)
        raise


def recover(folder: str) -> None:
    """Undo a swap that stopped half-way. Call it with the lock held."""
    if not (journal := _read_journal(folder)):
        return
    new, _ = _new_and_backup(folder, journal)
    if not files.exists(join(folder, journal.manifest)):
        _undo(folder, journal)
    elif not _needs_copying(journal.manifest, new, folder):
        files.remove(join(partial_folder(folder), KEY))  # it had ended: there is nothing to resume
    files.remove(journal_file(folder))


def backup_of(location: str) -> str | None:
    """Where the old version of a file or folder is, if it lies in a swap that has not ended."""
    folder = location
    while folder != "/" and "/" in folder.removeprefix(S3):  # up to the root, or the bucket
        journal = _read_journal(folder)
        if journal and journal.old and not files.exists(join(folder, journal.manifest)):
            _, backup = _new_and_backup(folder, journal)
            return backup + location.removeprefix(folder)
        folder = parent(folder)
    return None


def journal_file(folder: str) -> str:
    return join(partial_folder(folder), "swap.json")


def _read_journal(folder: str) -> Journal | None:
    file = journal_file(folder)
    return Journal(**files.read_json(file)) if files.exists(file) else None


def _new_and_backup(folder: str, journal: Journal) -> tuple[str, str]:
    stage = join(partial_folder(folder), journal.stage)
    return join(stage, "new"), join(stage, "old")


def _undo(folder: str, journal: Journal) -> None:
    """Safe to call again after a crash at any line."""
    store, (_, backup) = files.store_of(folder), _new_and_backup(folder, journal)
    changed = [path for path in journal.old if _needs_copying(path, backup, folder)]
    manifest = journal.old[-1:] if changed else []
    store.remove_files(manifest, folder)
    store.remove_files([path for path in journal.new[::-1] if path not in journal.old], folder)
    store.copy_files([path for path in changed if path != journal.manifest], backup, folder)
    store.copy_files(manifest, backup, folder)
    files.remove(journal_file(folder))


def _needs_copying(path: str, source: str, target: str) -> bool:
    """Whether `source` has this file, and `target` has none or another."""
    original, copy = join(source, path), join(target, path)
    if not files.exists(original):
        return False
    return not files.exists(copy) or files.sha256(copy) != files.sha256(original)
