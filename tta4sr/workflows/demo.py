"""`demo`: the paper's experiment in small, on a seeded, made-up shop log."""

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.options.evaluation import SweepOptions
from tta4sr.options.inputs import DemoOptions, PrepareOptions, TrainOptions
from tta4sr.workflows import console
from tta4sr.workflows.datasets import prepare_dataset
from tta4sr.workflows.sweep import run_sweep
from tta4sr.workflows.train import run_training

_ITEMS_PER_AISLE = 25


def run_demo(options: DemoOptions) -> None:
    import polars as pl  # slow to import, and --help must not wait

    out = storage.resolve_output(options.out)
    names = "synthetic.txt", "synthetic-dataset", "synthetic-sasrec", "sweep"
    log, dataset, model, run = (storage.join(out, name) for name in names)
    if storage.exists(log) and b"synthetic-user-" not in storage.read_bytes(log, 100):
        raise InputError(f"{log} is not the demo's own log; choose another --out")
    console.say("1/3 Preparing a synthetic log. Its figures say nothing about real data.")
    # Like the paper's files, it has no times and no repeats, so that the paper's protocol applies.
    pairs = pl.DataFrame(made_up_events()).drop("timestamp").unique(maintain_order=True)
    with storage.writing(log) as path:
        pairs.write_csv(path, include_header=False, separator=" ")
    prepare_dataset(PrepareOptions(log=log, out=dataset))
    training = TrainOptions(
        dataset=dataset, out=model, loss="bce", width=32, patience=2, threads=1, force=None
    )
    sweep = SweepOptions(dataset=dataset, model=model, out=run, space="paper", force=None)
    with sweep.executor.connected(storage.join(out, "logs")):  # one Ray for both
        console.say("\n2/3 Training a small SASRec with the paper's loss, on Ray Train.")
        run_training(training)
        console.say("\n3/3 Sweeping the paper's operators on Ray Tune, then testing on Ray Data.")
        run_sweep(sweep)
    console.say("Next: docs/walkthrough.md takes a real log to served recommendations.")


def made_up_events(users: int = 3000, aisles: int = 24, seed: int = 0) -> pa.Table:
    """Users buy in a favourite aisle, follow one item with its companion, or buy anywhere."""
    random = np.random.default_rng(seed)
    items = aisles * _ITEMS_PER_AISLE
    appeal = 1 / np.arange(3, _ITEMS_PER_AISLE + 3)
    companions = random.permutation(items)
    favourites = random.integers(aisles, size=users)
    lengths = 5 + random.geometric(0.2, users)
    steps = [np.zeros(users, dtype=np.int64)]
    for step in range(lengths.max()):
        mood = random.random(users)
        aisle = np.where(mood < 0.8, favourites, random.integers(aisles, size=users))
        shelf = random.choice(_ITEMS_PER_AISLE, users, p=appeal / appeal.sum())
        follows = (mood < 0.15) & (step > 0)
        steps.append(np.where(follows, companions[steps[-1]], aisle * _ITEMS_PER_AISLE + shelf))
    user, place = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
    days = random.integers(300, size=users)[user] - 3 * (lengths[user] - place)
    return pa.table(
        {
            "user_id": np.char.add("synthetic-user-", user.astype(str)),
            "item_id": np.char.add("synthetic-item-", np.array(steps[1:])[place, user].astype(str)),
            "timestamp": 1_700_000_000 + days * 86_400,
        }
    )
