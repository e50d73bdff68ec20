"""Records runs from a second process, which imports MLflow while the command does its work.

That import, and creating a local store, take longer than many evaluations.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial

from tta4sr.core import environment
from tta4sr.errors import InputError
from tta4sr.tracking.runs import record_run
from tta4sr.tracking.tracker import Receipt, Tracker, import_mlflow, is_store_local


@contextmanager
def recorder() -> Iterator[Callable[[str], Receipt]]:
    """Yield a function that records a RUN folder."""
    # A program that has imported MLflow may also have set it up in its own way.
    if "mlflow" in sys.modules or not (process := _start()):
        yield lambda folder: record_run(folder).receipt()
        return
    with process:
        try:
            yield partial(_ask, process)
        finally:
            process.terminate()


def _start() -> subprocess.Popen[str] | None:
    """With the same search path, and in a session of its own, which Ctrl-C does not reach."""
    paths = list(map(str, sys.path))
    program = f"import sys; sys.path[:] = {paths!r}; import {__name__} as it; it.serve()"
    command, pipe = [sys.executable, "-c", program], subprocess.PIPE
    with suppress(OSError):
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
    return None


def _ask(process: subprocess.Popen[str], folder: str) -> Receipt:
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        os.write(process.stdin.fileno(), f"{json.dumps(folder)}\n".encode())
    if not (line := process.stdout.readline()):
        return Receipt("MLflow was not updated: the process that records to it died", False)
    answer = json.loads(line)
    if isinstance(answer, str):
        raise InputError(answer)
    return Receipt(**answer)


def serve() -> None:
    """Answer each line, which names a folder, with its receipt or with why it cannot be read."""
    environment.collect_garbage_rarely()
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints is no answer
    with suppress(Exception):  # recording meets the same error, and reports it
        import_mlflow()
    if is_store_local():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a store that is half created stays broken
        Tracker()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for line in sys.stdin:
        answer: object
        try:
            answer = asdict(record_run(json.loads(line)).receipt())
        except (InputError, OSError) as error:
            answer = str(error)
        print(json.dumps(answer), file=answers, flush=True)
