"""Run by test_outages.py with a small disk of its own: python -m ... DISK LOG DATASET MODEL."""

import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from tta4sr import evaluate, prepare, recommend, train


def fill(file, spare):
    with file.open("wb", buffering=0) as filler:
        with suppress(OSError):
            while True:
                filler.write(bytes(4096))
        filler.truncate(max(0, filler.tell() - spare))


def content(out):
    return {file: file.read_bytes() for file in [out, *out.rglob("*")] if file.is_file()}


if __name__ == "__main__":
    disk, log, dataset, model = Path(sys.argv[1]), *sys.argv[2:]
    shutil.copytree(model, disk / "model")
    commands = {
        "dataset": partial(prepare, log, split="last"),
        "run": partial(evaluate, dataset=dataset, model=model, tta="none", actors=0),
        "top.csv": partial(recommend, model=model, input=log, actors=0),
        "model": partial(train, dataset=dataset, width=16, depth=1, epochs=1, workers=0),
    }
    for name, command in commands.items():
        if not (out := disk / name).exists():
            command(out=out)
        published = content(out)
        for spare in 0, 12_288:  # at the first write, and part of the way
            fill(disk / "filler", spare)
            try:
                command(out=out)
            except OSError as error:
                print("refused:", error)
            (disk / "filler").unlink()
            assert content(out) == published, name
        command(out=out)
        assert content(out).keys() == published.keys(), name
    assert sorted(entry.name for entry in disk.iterdir()) == sorted(commands)
