"""A lock for S3, which has none of its own. It does not rely on machines' clocks agreeing.

Each process that wants the lock writes a claim file, rewrites it as a heartbeat, and then lists
the other claims, so of any two processes at least one sees the other. A claim that stops changing
was left by a dead process.
"""

import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

from pyarrow.fs import FileSelector, FileSystem

SECONDS_BETWEEN_BEATS = 2.0
SECONDS_UNTIL_DEAD = 10.0
_WAITING, _HOLDING = b"w", b"h"


@contextmanager
def held(store: FileSystem, stem: str, refusal: Exception) -> Iterator[Callable[[], None]]:
    """Hold the lock, or raise `refusal`. The lock's files have names that start with `stem`.

    Yields a function that raises `refusal` if this process stalled and another took the lock.
    """
    claim, owner = f"{stem}.{uuid.uuid4().hex}.lock", f"{stem}.owner"
    state, beats, released = _WAITING, count(), threading.Event()

    def beat() -> None:
        # Always the same length, because a reader asks for the size before it reads.
        _write(store, claim, state + b"%012d" % next(beats))

    def keep_beating() -> None:
        while not released.wait(SECONDS_BETWEEN_BEATS):
            with suppress(OSError):
                beat()

    def confirm() -> None:
        if _read(store, owner) != claim.encode():
            raise refusal

    beat()
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        if not _wait_for_turn(store, stem, claim):
            raise refusal
        state = _HOLDING
        _write(store, owner, claim.encode())
        yield confirm
    finally:
        released.set()
        heart.join()
        with suppress(OSError):  # a claim that is left behind expires
            if _read(store, owner) == claim.encode():
                store.delete_file(owner)
            store.delete_file(claim)


def _wait_for_turn(store: FileSystem, stem: str, claim: str) -> bool:
    """Wait until no other claim is left. False if a live one holds the lock, or sorts first."""
    neighbours = store.get_file_info(FileSelector(stem.rpartition("/")[0]))
    pattern = re.compile(re.escape(stem) + r"\.[0-9a-f]{32}\.lock")
    others = [info.path for info in neighbours if pattern.fullmatch(info.path)]
    rivals = {rival: (_read(store, rival), time.monotonic()) for rival in others if rival != claim}
    while rivals:
        time.sleep(SECONDS_BETWEEN_BEATS / 4)
        for rival, (before, since) in list(rivals.items()):
            now = _read(store, rival)
            if now is None:
                del rivals[rival]
            elif now != before:
                if now.startswith(_HOLDING) or rival < claim:
                    return False
                rivals[rival] = now, time.monotonic()
            elif time.monotonic() - since > SECONDS_UNTIL_DEAD:
                with suppress(FileNotFoundError):
                    store.delete_file(rival)
    return True


def _write(store: FileSystem, key: str, content: bytes) -> None:
    with store.open_output_stream(key) as stream:
        stream.write(content)


def _read(store: FileSystem, key: str) -> bytes | None:
    try:
        with store.open_input_file(key) as file:
            return file.read()
    except OSError:
        if store.get_file_info(key).is_file:  # else it was deleted, perhaps in mid-read
            raise
        return None
