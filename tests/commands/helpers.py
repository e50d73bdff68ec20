import os
import subprocess
import sys
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parents[2]
TTA4SR = [sys.executable, "-m", "tta4sr"]


def write_log(location, **sizes):
    """The demo's shop, with its times."""
    from tta4sr import storage
    from tta4sr.workflows.demo import made_up_events

    with storage.writing(location) as path:
        pl.DataFrame(made_up_events(**sizes)).write_csv(path)


def read_ranks(run):
    return pl.read_parquet(Path(run, "ranks", "*.parquet")).sort("policy", "seed", "user_id")


def submit(address, *arguments):
    """`ray job submit` from the checkout. Returns what the job printed."""
    ray = str(Path(sys.executable).with_name("ray"))
    done = subprocess.run(
        [ray, "job", "submit", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | {"RAY_ADDRESS": address},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
