"""The work of one sweep worker: load the model and the validation users once, then run trials."""

import os
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

import numpy as np
import torch

from tta4sr import storage
from tta4sr.core.accuracy import per_request
from tta4sr.data.cases import Cases
from tta4sr.errors import InputError
from tta4sr.evaluation.loaded_inputs import LoadedInputs
from tta4sr.policy.rules import Rules
from tta4sr.policy.text import Policy
from tta4sr.search.blending import fit_weights
from tta4sr.search.trials import Outcome, SweepJob, Trial, positions


class TrialRunner(LoadedInputs):
    def __init__(self, job: SweepJob, device: torch.device) -> None:
        super().__init__(job.inputs, device)
        self.job = job
        cases = self.translate(self.cases("validation"))
        found = positions(self.dataset, cases.user_ids.to_pylist(), cases.times, job.seed)
        order = found.argsort(kind="stable")
        self.validation, self.positions = cases.take(order), found[order]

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
        started = perf_counter()
        cases = self.validation.take(
            np.arange(*self.positions.searchsorted([trial.low, trial.high]))
        )
        cases = cases.for_nightly_lists() if trial.is_nightly else cases
        rules = [False, True] if self.job.tries_both_rules else [self.rules.keep_seen]
        rules = rules if trial.keep_seen is None else [trial.keep_seen]
        outcome: Outcome
        if trial.fit:
            outcome = {"policy": str(self._fitted(cases, trial, rules))}
        else:
            ranks = self.ranks(cases, trial.policy, self.job.seed, *rules).tolist()
            outcome = dict(zip(["ranks", "kept_ranks"], ranks, strict=False))
            if cases.sizes is not None:
                users = cases.user_ids.dictionary_encode().indices.to_pylist()
                outcome |= {"sizes": cases.sizes.tolist(), "users": users}
        return outcome | {"seconds": perf_counter() - started, "worker": os.getpid()}

    def _fitted(self, cases: Cases, trial: Trial, rules: list[bool]) -> Policy:
        """The weights that do best under the better of these seen-item rules."""
        seed, may_drop = self.job.seed, not trial.is_settled

        def fit(keep_seen: bool) -> Policy:
            def steps(some: Cases) -> Iterator[tuple[Cases, Rules]]:
                for _, group, its_rules in self.steps(some, [trial.policy]):
                    yield group, replace(its_rules, keep_seen=keep_seen)

            return fit_weights(self.engine, cases, trial.policy, seed, steps, may_drop)

        def ndcg(keep_seen: bool) -> float:
            ranks = self.ranks(cases, fitted[keep_seen], seed, keep_seen)
            return per_request(ranks, sizes=cases.sizes).mean()

        fitted, failure = {}, None
        for keep_seen in rules:
            try:
                fitted[keep_seen] = fit(keep_seen)
            except InputError as error:  # a log of nothing but repeats has no target under one rule
                failure = error
        if failure and not fitted:
            raise failure
        return fitted[max(fitted, key=ndcg) if len(fitted) > 1 else min(fitted)]
