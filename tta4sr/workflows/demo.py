"""`demo`: prepare, train and sweep on a synthetic log."""

from tta4sr import storage
from tta4sr.data import synthetic
from tta4sr.errors import InputError
from tta4sr.options.evaluation import SweepOptions
from tta4sr.options.inputs import DemoOptions, PrepareOptions, TrainOptions
from tta4sr.workflows import console
from tta4sr.workflows.datasets import prepare_dataset
from tta4sr.workflows.sweep import run_sweep
from tta4sr.workflows.train import run_training


def run_demo(options: DemoOptions) -> None:
    out = storage.resolve_output(options.out)
    names = "synthetic.csv", "synthetic-dataset", "synthetic-sasrec", "sweep"
    log, dataset, model, run = (storage.join(out, name) for name in names)
    if storage.exists(log) and b"synthetic-user-" not in storage.read_bytes(log, 100):
        raise InputError(f"{log} is not the demo's own log; choose another --out")
    console.say("1/3 Preparing a synthetic log. Its figures say nothing about real data.")
    synthetic.write_log(log)
    prepare_dataset(PrepareOptions(log=log, out=dataset, split="last"))
    training = TrainOptions(dataset=dataset, out=model, width=32, epochs=8, threads=1, force=None)
    sweep = SweepOptions(dataset=dataset, model=model, out=run, space="quick", force=None)
    with sweep.executor.connected(storage.join(out, "logs")):  # one Ray for both
        console.say("\n2/3 Training a small SASRec on Ray Train.")
        run_training(training)
        console.say("\n3/3 Sweeping on Ray Tune, then testing on Ray Data.")
        run_sweep(sweep)
