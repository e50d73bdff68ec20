"""The work of one sweep worker: load the model and the validation users once, then run trials."""

import os
from time import perf_counter

import numpy as np
import torch

from tta4sr import storage
from tta4sr.hashing import draws
from tta4sr.jobs.loaded_inputs import LoadedInputs
from tta4sr.search.blending import fit_weights
from tta4sr.search.trials import Outcome, SweepJob, Trial


class TrialRunner(LoadedInputs):
    def __init__(self, job: SweepJob, device: torch.device) -> None:
        super().__init__(job.inputs, device)
        self.job = job
        cases = self.translate(self.cases("validation"))
        positions = draws(cases.user_ids.to_pylist(), "search", job.seed)
        order = positions.argsort()
        self.validation, self.positions = cases.take(order), positions[order]

    def __call__(self, trial: Trial) -> str | None:
        """Write the trial's outcome, or return why it failed."""
        try:
            storage.write_json(self.job.file(trial), self._outcome(trial))
        except OSError:  # a full disk says nothing about the policy
            raise
        except Exception as error:  # users' operators can raise anything; the sweep reports it
            return f"{type(error).__name__}: {error}"
        return None

    def _outcome(self, trial: Trial) -> Outcome:
        rows = np.arange(*self.positions.searchsorted([trial.low, trial.high]))
        given, started = (self.validation.take(rows), trial.policy, self.job.seed), perf_counter()
        outcome: Outcome
        if trial.fit:
            outcome = {"policy": str(fit_weights(self.engine, *given, self.rules))}
        else:
            outcome = {"ranks": self.ranks(*given).tolist()}
        return outcome | {"seconds": perf_counter() - started, "worker": os.getpid()}
