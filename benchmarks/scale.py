"""`eval` on a generated set of Yelp's size and on a tenth of its users, and on a million items.

    python -m benchmarks.scale FOLDER [--only yelp|views|million]

The models have untrained weights, which cost what trained ones do. The policies run together, as
one command through Ray, while this watches the memory of its processes.
"""

import argparse
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import tta4sr
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model, build
from tta4sr.search.space import Space

USERS, ITEMS, EVENTS = 213_170, 94_304, 3_277_392
POLICIES = {
    "TMask-R": "tmask_r:sigma=0.5,m=10",
    "Substitute": "substitute:ratio=0.3,m=10",
    "Blend": "singles+popularity+trend+cooccurrence+transitions+spectral+spectral:decay=2",
    # Every part that `sweep --space views` tunes, before any is dropped.
    "Views": "+".join(["none", *Space.read("views").model_blend]),
}
USUAL = "TMask-R", "Substitute", "Blend"
UNTRAINED = {"until": 0}  # it has seen no target


def write_dataset(folder, users, items):
    """At least five events a user, with long tails in both lengths and popularity."""
    random = np.random.default_rng(0)
    activity = random.lognormal(0, 1.4, users)
    further = round(EVENTS * users / USERS) - 5 * users
    owners = np.arange(users).repeat(5 + random.multinomial(further, activity / activity.sum()))
    popularity = 1 / (np.arange(items) + 300)
    chosen = random.choice(items, len(owners), p=popularity / popularity.sum())
    if users == USERS:
        chosen[random.choice(len(owners), items, replace=False)] = np.arange(items)
    log = folder.with_suffix(".parquet")
    pq.write_table(pa.table({"user": owners, "item": chosen, "time": np.arange(len(owners))}), log)
    tta4sr.prepare(log, out=folder, min_count=1, keep_repeats=True, split="last")


def write_model(folder, items):
    backbone = build("sasrec", {"items": items})
    catalogue = Catalogue(pa.array(np.arange(items)).cast(pa.string()), np.ones(items, np.int64))
    Model("sasrec", backbone.config, backbone, catalogue).save(str(folder), UNTRAINED)


def evaluate(dataset, model, *flags, names=USUAL):
    """Print each policy's time, and the peak memory of the driver and of the largest actor."""
    out = dataset.with_name(f"run-{dataset.name}")
    given = [f"--dataset={dataset}", f"--model={model}", *flags]
    given += [f"--tta={POLICIES[name]}" for name in names]
    started, peaks = perf_counter(), peaks_of(given, out)
    run = json.loads((out / "metrics.json").read_text())
    users = run["counts"]["users"]
    memory = ", ".join(f"{role} {peak:,} MB" for role, peak in peaks.items())
    print(f"{dataset.name}: {users:,} users, {perf_counter() - started:.0f} s in all; {memory}")
    each = np.array([row["seconds"] for row in run["policies"]]) / users
    for name, seconds in zip(names, each, strict=True):
        print(f"  {name}: {seconds * users:.1f} core-s, {seconds * 1e3:.2f} ms a user")
    print(f"  Searches and tables, once per actor: {run['nearest_seconds']:.1f} core-s", flush=True)
    return each


def peaks_of(flags, out):
    """Run `eval`, and give the peak megabytes of each kind of its processes."""
    peaks = {"driver": 0, "actor": 0, "index": 0}
    command = [sys.executable, "-m", "tta4sr", "eval", *flags, f"--out={out}"]
    driver = psutil.Popen(command, cwd=out.parent, stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        with suppress(psutil.Error, OSError, StopIteration):
            for process in driver, *driver.children(recursive=True):
                if role := "driver" if process is driver else role_of(process):
                    peaks[role] = max(peaks[role], peak_megabytes(process))
        sleep(1)
    assert driver.returncode == 0
    return peaks


def role_of(process):
    title = " ".join(process.cmdline())
    return "actor" if "MapWorker" in title else "index" if title.startswith("ray::_call") else None


def peak_megabytes(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith("VmHWM")).split()[1]) // 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda given: Path(given).resolve())
    parser.add_argument("--only", choices=["yelp", "views", "million"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)

    def made(name, users, items):
        dataset, model = arguments.folder / name, arguments.folder / f"model-{items}"
        write_dataset(dataset, users, items)
        write_model(model, items)
        return dataset, model

    if arguments.only in (None, "yelp"):
        tenth = evaluate(*made("tenth", USERS // 10, ITEMS))
        whole = evaluate(*made("yelp", USERS, ITEMS))
        for name, ratio in zip(USUAL, whole / tenth, strict=True):
            print(f"{name}: a user takes {ratio:.2f} times as long as in the tenth")
    if arguments.only in (None, "views"):  # an actor's memory follows the items, not the users
        evaluate(*made("tenth", USERS // 10, ITEMS), names=("TMask-R", "Views"))
    if arguments.only in (None, "million"):
        inputs = made("million", 200, 1_000_000)
        for names in ("TMask-R", "Substitute"), ("Blend",):  # only the blend holds an index
            evaluate(*inputs, "--actors=1", names=names)


if __name__ == "__main__":
    main()
