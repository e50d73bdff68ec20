"""Reads a folder that another process may be replacing, without a lock and without writing."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from tta4sr.errors import InputError
from tta4sr.storage import files, s3, swap
from tta4sr.storage.formats import Format
from tta4sr.storage.locations import is_s3, join, parent, resolve_input

Result = TypeVar("Result")
_MOST_TRIES = 100
_NO_SUCH_PLACE = OSError, ValueError  # `given` need not be a location at all


def read_whole(given: str | None, kind: Format, read: Callable[[Any], Result]) -> Result:
    """What `read(given)` makes of the old output or the new one, never of a mix.

    `given` names a folder of this kind, or its manifest. `read` must raise if the files do not fit
    each other, and be done with them when it returns. It is called again if they change under it,
    and with the old files' backup while a swap is under way or dead.
    """
    if not given:
        return read(given)
    source = given
    for _ in range(_MOST_TRIES):
        before = _stamps(source, kind)
        try:
            result = read(source)
        except Exception:
            tried, source = source, _backup(given) or given
            if source == tried and _stamps(source, kind) == before:
                raise
        else:
            if _stamps(source, kind) == before:
                return result
    raise InputError(f"{given} was replaced {_MOST_TRIES} times while it was being read; try again")


def _backup(given: str) -> str | None:
    with suppress(*_NO_SUCH_PLACE):
        return swap.backup_of(resolve_input(given))
    return None


def _stamps(given: str, kind: Format) -> list[object]:
    """Changes whenever one of the files is replaced."""
    with suppress(*_NO_SUCH_PLACE):
        location = resolve_input(given)
        folder = parent(location) if files.is_file(location) else location
        return [_stamp(join(folder, name)) for name in (kind.manifest, *kind.entries)]
    return []


def _stamp(file: str) -> object:
    if is_s3(file):
        found = s3.info(file)
        return found.size, found.mtime_ns
    with suppress(FileNotFoundError):
        status = Path(file).stat()
        return status.st_ino, status.st_mtime_ns
    return None
