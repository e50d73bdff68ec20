"""`train`: checks the dataset, trains, and publishes the model. Meanwhile a thread follows the run,
with lines for the terminal and curves for MLflow."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import asdict, replace
from statistics import fmean
from tempfile import TemporaryDirectory
from time import monotonic
from typing import Any

from tta4sr import storage
from tta4sr.backbones.card import FORMAT
from tta4sr.core.plugins import code_digest
from tta4sr.core.sequences import Sequences
from tta4sr.data.dataset import KEEPS_SEEN, Dataset, Through, has_many_repeats
from tta4sr.data.protocol import is_target, target_from_end
from tta4sr.errors import InputError
from tta4sr.execution.executor import executor_for
from tta4sr.options.inputs import TrainOptions
from tta4sr.tracking.runs import TrainingRun
from tta4sr.tracking.tracker import Tracker
from tta4sr.training.job import CHECKPOINT, SIZES, Recipe, Status, TrainingJob, best, last_epoch
from tta4sr.workflows import console
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.recording import report_tracking

LARGE_CATALOGUE = 100_000
_SECONDS_BETWEEN_POLLS = 1
_SECONDS_BETWEEN_LINES = 5  # at first; a long run prints one a minute
_SECONDS_BEFORE_WARNING = 90


def run_training(options: TrainOptions) -> dict[str, Any]:
    out, recipe = storage.resolve_output(options.out), options.recipe
    storage.check_destination(out, FORMAT)
    data = open_dataset(options.dataset)
    if options.through == "validation":
        recipe = replace(recipe, patience=0)
    else:
        data.searched_requests()
    _check_data(data, recipe, options.through)
    if recipe.keep_seen is None:
        recipe = replace(recipe, keep_seen=has_many_repeats(data))
        if recipe.keep_seen:
            console.say(KEEPS_SEEN)
    tracker = _train(options, data, recipe, out)
    manifest = storage.read_manifest(out, FORMAT)
    result = manifest["trained_on"]
    ndcg = result["validation_ndcg_at_10"]
    judged = "trained through validation" if ndcg is None else f"validation N@10 {ndcg:.4f}"
    console.say(f"Kept epoch {result['best_epoch']} of {result['epochs']}: {judged}")
    if ndcg is not None and result["best_epoch"] == result["epochs"]:
        console.say("The last epoch was still the best, so more --epochs may give a better model.")
    console.say(f"Model: {out}")
    report_tracking(tracker, out)
    return manifest


def _has_target(events: Sequences) -> bool:
    return bool(is_target(events).any() and target_from_end(events, place=1, default=0).any())


def _check_data(data: Dataset, recipe: Recipe, through: Through) -> None:
    if not data.manifest["cases"]["validation"]:
        raise InputError(
            f"{data.location} has no validation targets; prepare it with another split"
        )
    if data.read(["validation_start"])["validation_start"].to_numpy().max() < 2:
        raise InputError(
            f"no user of {data.location} has two training events, so there is nothing to learn; "
            "prepare a log with longer histories"
        )
    if data.marks_targets and not _has_target(data.training(through)):
        raise InputError(
            f"no user of {data.location} has a target after another training event, so there is "
            "nothing to learn; prepare it with another --target-kind, or with --keep-reloads"
        )
    items = (data.manifest["replay"]["core"] if data.protocol.is_replay else data.manifest)["items"]
    if recipe.loss == "ce" and items > LARGE_CATALOGUE:
        console.warn(f"every step scores all {items:,} items; --loss sampled is much faster")


def _train(options: TrainOptions, data: Dataset, recipe: Recipe, out: str) -> Tracker:
    workers, through, executor = options.workers, options.through, executor_for(options.workers)
    # The number of workers changes the dropout masks, so it is part of what a run is.
    key = storage.digest([code_digest(), data.fingerprint, asdict(recipe), workers or 1, through])
    params = {"workers": workers, "dataset": data.location, "dataset_fingerprint": data.fingerprint}
    flags = {"dataset": data.location, "workers": workers or 1, "through": through}
    flags |= dict.fromkeys(SIZES) | recipe.as_flags()
    guard = storage.WorkGuard(flags, CHECKPOINT, options.force)
    # Plan before publishing begins, which may discard the checkpoint of a run with another key: a
    # request that the cluster refuses must not cost that.
    with TemporaryDirectory() as early_logs, executor.connected(early_logs):
        fit, where = executor.plan_training(options.threads)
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
            named = {"name": data.manifest["name"], "fingerprint": data.fingerprint}
            return _watch(job, lambda: fit(job), lambda: TrainingRun(out, recipe, params, named))


def _watch(
    job: TrainingJob, fit: Callable[[], None], start_run: Callable[[], TrainingRun]
) -> Tracker:
    """Call `fit` while another thread follows it."""
    ending: Future[str] = Future()
    with ThreadPoolExecutor(1) as pool:
        tracker = pool.submit(_follow, job, ending, start_run)
        try:
            fit()
        except BaseException as error:
            ending.set_result("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        ending.set_result("FINISHED")
    return tracker.result()


def _follow(job: TrainingJob, ending: Future[str], start_run: Callable[[], TrainingRun]) -> Tracker:
    shown = status = _latest(job, Status())
    run = start_run()  # takes seconds, while the workers start
    started, printed = monotonic(), -float("inf")
    while not wait([ending], _SECONDS_BETWEEN_POLLS).done:
        status = _latest(job, status)
        run.add_epochs(status.curve)
        pause = min(60, _SECONDS_BETWEEN_LINES + sum(p.seconds for p in status.curve) / 20)
        if status != shown and monotonic() - printed > pause:
            console.say(describe(status, job.recipe))
            shown, printed = status, monotonic()
        if monotonic() - started > _SECONDS_BEFORE_WARNING and status == Status():
            console.warn("no worker has begun yet; `ray status` shows what holds the cluster")
            started = monotonic()
    return run.finish(_latest(job, status).curve, ending.result())


def _latest(job: TrainingJob, known: Status) -> Status:
    """On S3, a read can fail while a worker writes. That must not stop the training."""
    try:
        return Status.read(job)
    except (InputError, OSError):
        return known


def describe(status: Status, recipe: Recipe) -> str:
    """A progress line. The time left is a range, from the earliest stop to the last epoch."""
    curve, done = status.curve, len(status.curve) + status.share
    parts = [f"epoch {done:.1f} of {recipe.epochs}"]
    if curve:
        parts.append(f"loss {curve[-1].loss:.3f}")
    if leader := best(curve):
        parts.append(f"best validation N@10 {leader.ndcg_at_10:.4f} (epoch {leader.epoch})")
    if done:
        pace = fmean(point.seconds for point in curve[-10:]) if curve else status.seconds / done
        ends = last_epoch(curve, recipe), recipe.epochs
        spans = dict.fromkeys(_duration((end - done) * pace) for end in ends)
        parts.append(f"{' to '.join(spans)} left")
    return ", ".join(parts)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
