"""`train`: checks the recipe and the dataset, trains, and publishes the model."""

from dataclasses import asdict, replace
from tempfile import TemporaryDirectory
from typing import Any

from tta4sr import storage
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.card import FORMAT
from tta4sr.core.code_digest import code_digest
from tta4sr.data.dataset import Dataset, Through
from tta4sr.data.repeats import KEEPS_SEEN, has_many_repeats
from tta4sr.errors import InputError, unknown
from tta4sr.execution.executor import Executor
from tta4sr.tracking.tracker import Tracker
from tta4sr.tracking.training import TrainingRun
from tta4sr.training.job import CHECKPOINT, Status, TrainingJob
from tta4sr.training.recipe import SIZES, Recipe
from tta4sr.workflows import console
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.recording import report_tracking
from tta4sr.workflows.training_progress import watch

LARGE_CATALOGUE = 100_000


def run_training(
    dataset: str,
    out: str,
    recipe: Recipe,
    executor: Executor,
    threads: int | None = None,
    through: Through = "training",
    force: bool | None = None,
) -> dict[str, Any]:
    if recipe.backbone not in BACKBONES:
        raise unknown("backbone", recipe.backbone, BACKBONES)
    if recipe.backbone == "nextitnet" and "dropout" in recipe.sizes:
        raise InputError("nextitnet has no dropout; leave out --dropout")
    out = storage.resolve_output(out)
    storage.check_destination(out, FORMAT)
    data = open_dataset(dataset)
    if through == "validation":
        recipe = replace(recipe, patience=0)
    elif data.is_replay:
        data.searched_requests()
    _check_data(data, recipe)
    if recipe.keep_seen is None:
        recipe = replace(recipe, keep_seen=has_many_repeats(data))
        if recipe.keep_seen:
            console.say(KEEPS_SEEN)
    tracker = _run(data, recipe, out, executor, threads, through, force)
    manifest = storage.read_manifest(out, FORMAT)
    result = manifest["trained_on"]
    ndcg = result["validation_ndcg_at_10"]
    judged = "trained through validation" if ndcg is None else f"validation N@10 {ndcg:.4f}"
    console.say(f"Kept epoch {result['best_epoch']} of {result['epochs']}: {judged}\nModel: {out}")
    report_tracking(tracker.receipt(), out)
    return manifest


def _check_data(data: Dataset, recipe: Recipe) -> None:
    if not data.manifest["cases"]["validation"]:
        raise InputError(
            f"{data.location} has no validation targets; prepare it with another split"
        )
    if data.read(["validation_start"])["validation_start"].to_numpy().max() < 2:
        raise InputError(
            f"no user of {data.location} has two training events, so there is nothing to learn; "
            "prepare a log with longer histories"
        )
    items = (data.manifest["replay"]["core"] if data.is_replay else data.manifest)["items"]
    if recipe.loss == "ce" and items > LARGE_CATALOGUE:
        console.warn(f"every step scores all {items:,} items; --loss sampled is much faster")


def _run(
    data: Dataset,
    recipe: Recipe,
    out: str,
    executor: Executor,
    threads: int | None,
    through: Through,
    force: bool | None,
) -> Tracker:
    workers = executor.workers
    # The number of workers changes the dropout masks, so it is part of what a run is.
    key = storage.digest([code_digest(), data.fingerprint, asdict(recipe), workers or 1, through])
    params = {"workers": workers, "dataset": data.location, "dataset_fingerprint": data.fingerprint}
    options = {"dataset": data.location, "workers": workers or 1, "through": through}
    options |= dict.fromkeys(SIZES) | recipe.as_flags()
    guard = storage.WorkGuard(options, CHECKPOINT, force)
    # Plan before publishing begins, which may discard the checkpoint of a run with another key: a
    # request that the cluster refuses must not cost that.
    with TemporaryDirectory() as early_logs, executor.connected(early_logs):
        fit, where = executor.plan_training(threads)
        with (
            storage.publishing(out, FORMAT, key, guard) as staging,
            executor.connected(storage.join(staging.folder, "logs")),
        ):
            job = TrainingJob(
                data.location, recipe, staging.work, staging.folder, data.fingerprint, through
            )
            console.say(f"Training {recipe.backbone}: {where}")
            if done := len(Status.read(job).curve):
                console.say(f"Resuming after epoch {done}")
            return watch(job, lambda: fit(job), lambda: TrainingRun(out, recipe, params))
