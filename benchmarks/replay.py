"""What a replay costs: refreshing more often, and a night of `adapt`.

    python -m benchmarks.replay FOLDER growth
    python -m benchmarks.replay FOLDER night [DATASET MODEL]

`growth` times `eval` in this process, on generated logs and with untrained weights, under the
default blend without `adapt`.
`night` compares the processor time of one night of `adapt` with that of training the model. By
default that is for 500,000 generated items, where training is timed on 50 steps of an epoch.
"""

import argparse
import io
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import tta4sr
from benchmarks.scale import write_model
from tta4sr.backbones.card import ModelCard
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.data.dataset import Dataset
from tta4sr.data.schedule import Schedule, pace, validation_period
from tta4sr.policy.text import Policy
from tta4sr.search.space import Space
from tta4sr.training.adaptation import Adapter
from tta4sr.training.job import Adaptation, Recipe, read_curve
from tta4sr.training.loop import Trainer

EVENTS, ITEMS, DAYS = 100_000, 10_000, 300
LARGE, _TIMED_STEPS = 500_000, 50


def write_dataset(folder, events, items=ITEMS, users=None, flatness=30):
    """More events come from more users, over the same days and the same catalogue."""
    random, popularity = np.random.default_rng(0), 1 / (np.arange(items) + flatness)
    columns = {
        "user": random.integers(users or events // 10, size=events),
        "item": random.choice(items, events, p=popularity / popularity.sum()),
        "time": 1_700_000_000 + random.integers(DAYS * 86_400, size=events),
    }
    pq.write_table(pa.table(columns), folder.with_suffix(".parquet"))
    tta4sr.prepare(folder.with_suffix(".parquet"), split="replay", out=folder)
    return folder


def measure_growth(folder):
    def timed(dataset, every):
        data = Dataset.open(str(dataset))
        space = Space.read("default").for_replay(pace(data), validation_period(data))
        space = space.for_kinds([]).only(lambda part: not (part.scope or part.needs("item text")))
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


def measure_night(folder, dataset=None, model=None):
    torch.set_num_threads(1)
    if dataset:
        data = Dataset.open(str(Path(dataset).resolve()))
        curve = read_curve(model := str(Path(model).resolve()))
        epochs, epoch = len(curve), np.mean([point.seconds for point in curve])
    else:
        with redirect_stdout(io.StringIO()):
            large = write_dataset(folder / "large", 10 * LARGE, LARGE, LARGE, flatness=LARGE)
            write_model(model := str(folder / "model"), LARGE)
        data, epochs = Dataset.open(str(large)), Recipe.patience + 1  # the fewest that `train` runs
        epoch = time_epoch(data)
    card, schedule, log = ModelCard.open(model), Schedule.of(data, None), data.whole_log

    def night(number):
        started, file = process_time(), str(folder / "adapted")
        until = schedule.start + number * schedule.every
        adapter = Adapter(card, log, Adaptation("all", 0, schedule, until))
        assert number == 3 or adapter.resume([file])
        adapter.write(file)
        return process_time() - started

    seconds = np.median([night(number) for number in range(3, 7)][1:])
    print(
        f"{len(log.item_ids):,} items and {len(log.times):,} events: a night takes {seconds:.1f} s"
    )
    print(f"That is {seconds / (epochs * epoch):.1%} of {epochs} epochs of {epoch:.0f} s")


def time_epoch(data):
    ids = data.items["item_id"].combine_chunks()
    catalogue = Catalogue(ids, np.ones(len(ids), np.int64))
    trainer = Trainer(Recipe(loss="sampled"), catalogue, data.training(), None)
    epoch = trainer.epoch(1)
    trainer.epoch = lambda _: list(islice(epoch, _TIMED_STEPS))
    started = process_time()
    trainer.train(1)
    return (process_time() - started) * len(epoch) / _TIMED_STEPS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda given: Path(given).resolve())
    parser.add_argument("what", choices=["growth", "night"])
    parser.add_argument("inputs", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    runs = {"growth": measure_growth, "night": measure_night}
    runs[arguments.what](arguments.folder, *arguments.inputs)
