"""Follows a training run from the driver: lines for the terminal, and curves for MLflow."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from statistics import fmean
from time import monotonic

from tta4sr.errors import InputError
from tta4sr.tracking.tracker import Tracker
from tta4sr.tracking.training import TrainingRun
from tta4sr.training.curve import best, last_epoch
from tta4sr.training.job import Status, TrainingJob
from tta4sr.training.recipe import Recipe
from tta4sr.workflows import console

_SECONDS_BETWEEN_POLLS = 1
_SECONDS_BETWEEN_LINES = 5  # at first; a long run prints one a minute
_SECONDS_BEFORE_WARNING = 90


def watch(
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
