"""Runs a sweep's rounds of trials in one Ray Tune experiment, on workers that are reused."""

import io
from contextlib import redirect_stdout
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tta4sr import storage
from tta4sr.core import environment
from tta4sr.errors import InputError
from tta4sr.execution.on_ray import private_api
from tta4sr.execution.on_ray.placement import Placement
from tta4sr.execution.on_ray.workers import WorkerSpec
from tta4sr.search.queue import TrialQueue, Work
from tta4sr.search.trials import SweepJob

_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would swallow Ctrl-C and return what it has
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # a sweep resumes from its own files, not Tune's pickles
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def run_trials(queue: TrialQueue, spec: WorkerSpec) -> None:
    searcher = _QueueSearcher(queue, spec)
    _tune(searcher, spec.job, spec.placement)
    if searcher.error:
        raise searcher.error
    if not queue.is_finished:
        raise OSError("Ray Tune stopped before the sweep ended; run the same command to resume")


def _tune(searcher: Searcher, job: SweepJob, placement: Placement) -> None:
    resources = {"cpu": placement.cpus, "gpu": placement.gpus}
    filesystem, folder = storage.filesystem(job.outcomes)
    tuner = tune.Tuner(
        tune.with_resources(_Trainable, resources),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=_KeepWorkers(placement.count),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=folder,
            storage_filesystem=filesystem,
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=2),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    pending = {"TUNE_MAX_PENDING_TRIALS_PG": str(placement.count)}
    with environment.overridden(_SETTINGS | pending), redirect_stdout(io.StringIO()):
        tuner.fit()


class _Trainable(tune.Trainable):
    worker: Any = None

    def step(self) -> dict[str, Any]:
        spec, trial = self.config["work"].value
        try:
            self.worker = self.worker or spec.start_worker()
            return {"done": True, "failure": self.worker(trial)}
        except (InputError, OSError) as error:  # no trial could succeed, so the sweep must end
            return {"done": True, "fatal": str(error)}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Hidden:
    """Keeps Tune from walking into a value, or writing it into names and logs."""

    def __init__(self, value: object) -> None:
        self.value = value


class _QueueSearcher(Searcher):
    """Suggests the queue's trials to Tune, no more at once than there are workers."""

    def __init__(self, queue: TrialQueue, spec: WorkerSpec) -> None:
        super().__init__()
        self.queue, self.spec = queue, spec
        self.running: dict[str, Work] = {}
        self.error: Exception | None = None  # raised outside Tune, which would bury it

    def suggest(self, trial_id: str) -> Any:
        if self.error or self.queue.is_finished:
            return Searcher.FINISHED
        if len(self.running) >= self.spec.placement.count or (trial := self.queue.take()) is None:
            return None
        self.running[trial_id] = trial
        name = "tables" if isinstance(trial, int) else str(trial.policy)
        return {"policy": name, "work": _Hidden((self.spec, trial))}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial, result = self.running.pop(trial_id), result or {}
        failure = "its worker died three times" if error else result.get("failure")
        try:
            if fatal := result.get("fatal"):
                raise InputError(fatal)
            self.queue.finish(trial, failure)
        except Exception as cause:
            self.error = self.error or cause

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: the outcomes on file are the state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, and the queue's generator cannot be pickled


class _KeepWorkers(FIFOScheduler):
    """Tune ends idle workers between two rounds, and each new one would load the model again."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        private_api.keep_idle_tune_actors(tune_controller, trial, self.count)
        self.count = 0
