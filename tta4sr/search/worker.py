"""The work of one sweep worker: load the model and the validation users once, then run trials."""

import os
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter

import numpy as np
import torch

from tta4sr import storage
from tta4sr.hashing import draws
from tta4sr.inference.devices import best_device
from tta4sr.inference.evaluation import Bench
from tta4sr.search.blending import fit_weights
from tta4sr.search.plan import Rounds
from tta4sr.search.trials import Outcome, SweepJob, Trial


class TrialRunner(Bench):
    def __init__(self, job: SweepJob, device: torch.device) -> None:
        super().__init__(job.setting, device)
        self.job = job
        cases = self.translate(self.cases("validation"))
        drawn = draws(cases.user_ids.to_pylist(), "search", job.seed)
        order = drawn.argsort()
        self.validation, self.drawn = cases.take(order), drawn[order]

    def __call__(self, trial: Trial) -> None:
        rows = np.arange(*self.drawn.searchsorted([trial.low, trial.high]))
        cases, seed = self.validation.take(rows), self.job.seed
        started = perf_counter()
        outcome: Outcome
        if trial.fit:
            outcome = {
                "policy": str(fit_weights(self.engine, cases, trial.policy, seed, self.rules))
            }
        else:
            ranks = self.engine.ranks(
                cases.histories, cases.targets, trial.policy, seed, self.rules
            )
            outcome = {"ranks": ranks.tolist()}
        outcome |= {"seconds": perf_counter() - started, "worker": os.getpid()}
        storage.write_json(self.job.file(trial), outcome)


def run_rounds(rounds: Rounds, job: SweepJob, on_progress: Callable[[int, int], None]) -> None:
    """What `cluster.tuning` does on Ray Tune, in this process."""
    runner, done = TrialRunner(job, best_device()), 0

    def outcome(trial: Trial) -> Outcome:
        try:
            if not storage.exists(job.file(trial)):
                runner(trial)
        except OSError:  # a full disk says nothing about the policy
            raise
        except Exception as error:  # users' operators can raise anything; the sweep reports it
            return {"error": f"{type(error).__name__}: {error}"}
        return storage.read_json(job.file(trial))

    with suppress(StopIteration):
        trials = next(rounds)
        while True:
            on_progress(done, done + len(trials))
            done += len(trials)
            trials = rounds.send([outcome(trial) for trial in trials])
