"""What a replay costs: its sweep against a leave-one-out sweep, and how it grows.

    python -m benchmarks.replay FOLDER sweeps DATASET MODEL REPLAY_DATASET REPLAY_MODEL [FLAGS]
    python -m benchmarks.replay FOLDER growth

`sweeps` times both whole commands, on Ray; FLAGS go to the replay's. `growth` times `eval` in this
process, on generated logs and with untrained weights, under every part of the default blend.
"""

import argparse
import io
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import tta4sr
from benchmarks.scale import write_model
from tta4sr.data.dataset import Dataset
from tta4sr.data.schedule import pace, validation_period
from tta4sr.policy.text import Policy
from tta4sr.search.space import Space

EVENTS, ITEMS, DAYS = 100_000, 10_000, 300


def compare_sweeps(folder, dataset, model, replay_dataset, replay_model, *flags):
    def timed(name, dataset, model, *flags):
        given = [f"--dataset={dataset}", f"--model={model}", f"--out={folder / name}", *flags]
        started = perf_counter()
        subprocess.run([sys.executable, "-m", "tta4sr", "sweep", *given], check=True)
        return perf_counter() - started

    plain = timed("leave-one-out", dataset, model)
    replay = timed("replay", replay_dataset, replay_model, *flags)
    print(f"Leave-one-out {plain:.0f} s, replay {replay:.0f} s: {replay / plain:.2f}x")


def write_dataset(folder, events):
    """More events come from more users, over the same days and the same catalogue."""
    random, popularity = np.random.default_rng(0), 1 / (np.arange(ITEMS) + 30)
    columns = {
        "user": random.integers(events // 10, size=events),
        "item": random.choice(ITEMS, events, p=popularity / popularity.sum()),
        "time": 1_700_000_000 + random.integers(DAYS * 86_400, size=events),
    }
    pq.write_table(pa.table(columns), folder.with_suffix(".parquet"))
    tta4sr.prepare(folder.with_suffix(".parquet"), split="replay", out=folder)
    return folder


def measure_growth(folder):
    def timed(dataset, every):
        data = Dataset.open(str(dataset))
        space = Space.read("default").for_replay(pace(data), validation_period(data))
        given = {"tta": f"none+{Policy(tuple(space.blend_parts({})))}", "refresh_every": every}
        started = perf_counter()
        tta4sr.evaluate(dataset=dataset, model=model, out=folder / "run", actors=0, **given)
        return perf_counter() - started

    torch.set_num_threads(1)
    with redirect_stdout(io.StringIO()):
        write_model(model := folder / "model", ITEMS)
        small, large = (write_dataset(folder / str(n), n) for n in (EVENTS, 10 * EVENTS))
        timed(small, "never")  # loads the kernels and MLflow
        daily, hourly, larger = timed(small, "1d"), timed(small, "1h"), timed(large, "1d")
    print(f"{EVENTS:,} events, refreshed daily: {daily:.1f} s")
    print(f"24 times as often: {hourly:.1f} s, {hourly / daily:.2f}x")
    print(f"Ten times the events: {larger:.1f} s, {larger / daily:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda given: Path(given).resolve())
    parser.add_argument("what", choices=["sweeps", "growth"])
    parser.add_argument("inputs", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    run = compare_sweeps if arguments.what == "sweeps" else measure_growth
    run(arguments.folder, *arguments.inputs)
