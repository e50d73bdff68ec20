"""`demo`: prepare, train and sweep on a synthetic log."""

from tta4sr import storage
from tta4sr.data import synthetic
from tta4sr.data.options import DatasetOptions
from tta4sr.errors import InputError
from tta4sr.execution.executor import Executor
from tta4sr.ingest.options import LogOptions
from tta4sr.training.recipe import Recipe
from tta4sr.workflows import console
from tta4sr.workflows.datasets import prepare
from tta4sr.workflows.sweep import run_sweep
from tta4sr.workflows.train import run_training


def run_demo(out: str, executor: Executor) -> None:
    out = storage.resolve_output(out)
    names = "synthetic.csv", "synthetic-dataset", "synthetic-sasrec", "sweep"
    log, dataset, model, run = (storage.join(out, name) for name in names)
    if storage.exists(log) and b"synthetic-user-" not in storage.read_bytes(log, 100):
        raise InputError(f"{log} is not the demo's own log; choose another --out")
    console.say("1/3 Preparing a synthetic log. Its figures say nothing about real data.")
    synthetic.write_log(log)
    prepare(log, dataset, LogOptions(), DatasetOptions(split="last"))
    with executor.connected(storage.join(out, "logs")):
        console.say("\n2/3 Training a small SASRec on Ray Train.")
        recipe = Recipe(sizes={"width": 32}, epochs=8)
        run_training(dataset, model, recipe, executor.with_one_worker(), threads=1)
        console.say("\n3/3 Sweeping on Ray Tune, then testing on Ray Data.")
        run_sweep(dataset, model, run, "quick", 5, executor)
