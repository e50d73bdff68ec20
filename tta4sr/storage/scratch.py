"""Temporary folders beside an output, where workers on other nodes can use them."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyarrow.fs import FileSelector

from tta4sr.errors import InputError
from tta4sr.storage import files
from tta4sr.storage.locations import beside, join, parent

_SCRATCH = re.compile(r"(\..+)\.[0-9a-f]{8}\.scratch")
_HALF_WRITTEN = re.compile(r"(\..+)\.[0-9a-f]{8}\.tmp")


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
                files.remove(folder)


def _remove_abandoned(folder: str) -> None:
    """What killed runs left holds users' events. Of any output, since names may hold a date."""
    system, path = files.filesystem(folder)
    names = [entry.base_name for entry in system.get_file_info(FileSelector(path))]
    dead, live = set(), set()
    for found in filter(None, map(_SCRATCH.fullmatch, names)):
        try:
            with files.locked(scratch := join(folder, found[0]), scratch):
                files.remove(scratch)
            dead.add(found[1])
        except (InputError, OSError):  # in use, or another user's
            live.add(found[1])
    for found in filter(None, map(_HALF_WRITTEN.fullmatch, names)):
        if found[1] in dead - live:
            files.remove(join(folder, found[0]))
