"""The worker of a sweep: loads the model and the validation requests once, then runs trials."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from time import perf_counter

import numpy as np
import pyarrow as pa
import torch

from tta4sr import storage
from tta4sr.core.accuracy import per_request
from tta4sr.data.protocol import Requests
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import Pass
from tta4sr.evaluation.ranker import Ranker
from tta4sr.parts.evidence.index import Index
from tta4sr.policy.rules import CandidateMask
from tta4sr.policy.text import Policy
from tta4sr.search.blending import fit_weights
from tta4sr.search.queue import Work
from tta4sr.search.trials import DEPTH, Outcome, SweepJob, Trial


class TrialRunner:
    def __init__(self, job: SweepJob, device: torch.device) -> None:
        self.job, self.device = job, device

    @cached_property
    def ranker(self) -> Ranker:
        """Loaded for the first trial, so that a task before it has the memory. The index may not
        have been built by then."""
        return Ranker(replace(self.job.inputs, index_file=None), self.device)

    @cached_property
    def validation(self) -> tuple[Requests, np.ndarray]:
        """In the order of their positions, and those."""
        ranker = self.ranker
        requests = ranker.translate(ranker.requests("validation", for_nightly=True))
        users = requests.user_ids.to_pylist()
        positions = ranker.dataset.protocol.positions(users, requests.times, self.job.seed)
        return requests.take(order := positions.argsort(kind="stable")), positions[order]

    def __call__(self, trial: Work) -> str | None:
        """Write the trial's outcome, or return why it failed."""
        if isinstance(trial, int):
            self.job.tasks[trial](lambda: self.device)
            pa.default_memory_pool().release_unused()
            return None
        (every, positions), tables = self.validation, self.ranker.engine.tables
        if (file := self.job.inputs.index_file) and trial.policy.evidence and not tables.evidence:
            index = Index.read(file)
            for name, own in index.tables.items():
                tables.put(name, own, index.item_ids)
        requests = every.take(np.arange(*positions.searchsorted([trial.low, trial.high])))
        try:
            storage.write_json(self.job.file(trial), self._outcome(trial, requests))
        except OSError:  # a full disk says nothing about the policy
            raise
        except Exception as error:  # users' operators can raise anything; the sweep reports it
            return f"{type(error).__name__}: {error}"
        return None

    def _outcome(self, trial: Trial, requests: Requests) -> Outcome:
        started = perf_counter()
        rules = [False, True] if self.job.tries_both_rules else [self.job.inputs.rules.keep_seen]
        rules = rules if trial.keep_seen is None else [trial.keep_seen]
        passes = [
            Pass(trial.policy, rule, is_nightly=trial.is_nightly, depth=DEPTH) for rule in rules
        ]
        outcome: Outcome
        if trial.fit:
            outcome = {"policy": str(self._best_fit(requests, passes, trial.is_settled))}
        else:
            found = self.ranker.rank(requests, passes, [self.job.seed])
            ranks = (found[one].ranks[0].tolist() for one in passes)
            outcome = dict(zip(["ranks", "kept_ranks"], ranks, strict=False))
            users = requests.user_ids.dictionary_encode().indices.to_pylist()
            outcome |= {"sizes": requests.sizes.tolist(), "users": users}
        return outcome | {"seconds": perf_counter() - started, "worker": os.getpid()}

    def _best_fit(self, requests: Requests, passes: list[Pass], is_tuned: bool) -> Policy:
        """Tune the weights in each pass, and return the tuned policy that does best."""
        fitted, failure = [], None
        for one in passes:
            try:
                fitted.append(replace(one, policy=self._fit(requests, one, is_tuned)))
            except InputError as error:  # a log of nothing but repeats has no target under one rule
                failure = error
        if failure and not fitted:
            raise failure
        if len(fitted) == 1:
            return fitted[0].policy
        found = self.ranker.rank(requests, fitted, [self.job.seed])
        best = max(
            fitted, key=lambda one: per_request(found[one].ranks, sizes=requests.sizes).mean()
        )
        return best.policy

    def _fit(self, requests: Requests, one: Pass, is_tuned: bool) -> Policy:
        def steps(some: Requests) -> Iterator[tuple[Requests, CandidateMask]]:
            return ((group, rules) for _, _, group, rules in self.ranker.steps(some, [one]))

        return fit_weights(self.ranker.engine, requests, one.policy, self.job.seed, steps, is_tuned)
