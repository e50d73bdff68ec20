"""Runs a sweep's rounds of trials in one Ray Tune experiment, on workers that are reused."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tta4sr import storage
from tta4sr.cluster.local import environment
from tta4sr.cluster.placement import Placement
from tta4sr.cluster.pool import Launch
from tta4sr.errors import InputError
from tta4sr.search.plan import Rounds
from tta4sr.search.trials import Outcome, SweepJob, Trial

_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would swallow Ctrl-C and return what it has
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # a sweep resumes from its own files, not Tune's pickles
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def run_rounds(
    rounds: Rounds, launch: Launch[SweepJob], on_progress: Callable[[int, int], None]
) -> None:
    """Trials that have an outcome on file are not run again. `on_progress` gets (done, planned)."""
    feed = _Feed(rounds, launch, on_progress)
    if feed.waiting:
        _tune(feed, launch.job, launch.placement)
    if feed.error:
        raise feed.error
    if feed.round:
        raise OSError("Ray Tune stopped before the sweep ended; run the same command to resume")


def _tune(feed: Searcher, job: SweepJob, placement: Placement) -> None:
    resources = {"cpu": placement.cpus, "gpu": placement.gpus}
    filesystem, folder = storage.filesystem(job.outcomes)
    tuner = tune.Tuner(
        tune.with_resources(_Trainable, resources),
        tune_config=tune.TuneConfig(
            search_alg=feed,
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
    with environment(_SETTINGS | pending), redirect_stdout(io.StringIO()):
        tuner.fit()


class _Trainable(tune.Trainable):
    worker: Any = None

    def step(self) -> dict[str, Any]:
        launch, trial = self.config["work"].value
        try:
            self.worker = self.worker or launch.start("tta4sr.search.worker:TrialRunner")
        except (InputError, OSError) as error:
            return {"done": True, "fatal": str(error)}
        try:
            self.worker(trial)
        except OSError as error:  # a full disk says nothing about the policy
            return {"done": True, "fatal": str(error)}
        except Exception as error:  # users' operators can raise anything; the sweep reports it
            return {"done": True, "failure": f"{type(error).__name__}: {error}"}
        return {"done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Opaque:
    """Keeps Tune from walking into a value, or writing it into names and logs."""

    def __init__(self, value: object) -> None:
        self.value = value


class _Feed(Searcher):
    """Hands Tune one round at a time, and plans the next when the last trial has ended."""

    def __init__(
        self, rounds: Rounds, launch: Launch[SweepJob], on_progress: Callable[[int, int], None]
    ) -> None:
        super().__init__()
        self.rounds, self.launch, self.on_progress = rounds, launch, on_progress
        self.job = launch.job
        self.round: list[Trial] = []
        self.waiting: list[Trial] = []
        self.running: dict[str, Trial] = {}
        self.failures: dict[Trial, str] = {}
        self.error: Exception | None = None
        self.planned = 0
        self._advance()

    def suggest(self, trial_id: str) -> Any:
        if not self.round:
            return Searcher.FINISHED
        if not self.waiting or len(self.running) >= self.launch.placement.count:
            return None
        trial = self.running[trial_id] = self.waiting.pop(0)
        return {"policy": str(trial.policy), "work": _Opaque((self.launch, trial))}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial = self.running.pop(trial_id)
        if fatal := (result or {}).get("fatal"):
            self.round, self.waiting, self.error = [], [], InputError(fatal)
        if failure := "its worker died three times" if error else (result or {}).get("failure"):
            self.failures[trial] = failure
        self._advance()

    def _advance(self) -> None:
        while not (self.waiting or self.running or self.error):
            outcomes = [self._outcome(trial) for trial in self.round]
            try:
                self.round = self.rounds.send(outcomes) if self.round else next(self.rounds)
            except StopIteration:
                self.round = []
                break
            except Exception as error:  # raised again outside Tune, which would bury it
                self.round, self.error = [], error
                break
            self.planned += len(self.round)
            finished = set(storage.list_files(self.job.outcomes, ".json"))
            self.waiting = [t for t in self.round if self.job.file(t) not in finished]
        self.on_progress(self.planned - len(self.waiting) - len(self.running), self.planned)

    def _outcome(self, trial: Trial) -> Outcome:
        if trial in self.failures:
            return {"error": self.failures[trial]}
        return storage.read_json(self.job.file(trial))

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: the outcomes on file are the state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, and a generator cannot be pickled


class _KeepWorkers(FIFOScheduler):
    """Tune ends idle workers between two rounds, and each new one would load the model again."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        cache = tune_controller._tune_controller._actor_cache
        cache.increase_max(trial.placement_group_factory, by=self.count)
        self.count = 0
