"""Hands a search's trials to an executor, and before them the tasks that build their tables.

A trial waits only for the tasks that it needs, so operators are tried while a working copy adapts.
Whatever has its result on file is not handed out again, which is how a sweep resumes.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, Generic

from tta4sr import storage
from tta4sr.policy.text import NONE
from tta4sr.search.trials import Found, Outcome, Round, Rounds, SweepJob, Trial

Work = Trial | int  # or else the number of one of the job's tasks


class TrialQueue(Generic[Found]):
    """Once it `is_finished`, `result` is the search's. `on_progress` gets the stage and the sum of
    the trials' `work` that is done, or None while they wait for tables."""

    def __init__(
        self, rounds: Rounds[Found], job: SweepJob, on_progress: Callable[[str, float | None], None]
    ) -> None:
        self.rounds, self.job, self.on_progress = rounds, job, on_progress
        self.failures: dict[Trial, str] = {}
        self.running: list[Work] = []
        self.unbuilt = {n: task for n, task in enumerate(job.tasks) if not storage.exists(task.out)}
        self.planned = 0.0
        self.is_searched = False
        self.result: Found
        self._start(next(rounds))
        self._advance()

    @property
    def is_finished(self) -> bool:
        return self.is_searched and not self.unbuilt

    def take(self) -> Work | None:
        """None if all that is left has to wait for what is running."""
        for work in chain[Work](self.unbuilt, self._ready()):
            if work not in self.running:
                self.running.append(work)
                return work
        return None

    def finish(self, work: Work, failure: str | None) -> None:
        """When a round's last trial ends, the next round is planned."""
        self.running.remove(work)
        if isinstance(work, Trial):
            self.unranked.remove(work)
            self.failures |= {work: failure} if failure else {}
        elif failure:
            raise OSError(f"cannot build the sweep's tables: {failure}")
        else:
            del self.unbuilt[work]
        self._advance()

    def _start(self, round: Round) -> None:
        finished = set(storage.list_files(self.job.outcomes, ".json"))
        self.round, self.planned = round, self.planned + sum(trial.work for trial in round.trials)
        self.unranked = [trial for trial in round.trials if self.job.file(trial) not in finished]

    def _advance(self) -> None:
        while not (self.unranked or self.is_searched):
            try:
                self._start(self.rounds.send([*map(self._outcome, self.round.trials)]))
            except StopIteration as end:
                self.is_searched, self.result = True, end.value
        done = self.planned - sum(trial.work for trial in self.unranked)
        if self.unbuilt and not (done and any(self._ready())):
            self.on_progress("Building tables", None)
        else:
            self.on_progress(f"Trials on {self.round.stage}", done)

    def _ready(self) -> Iterator[Trial]:
        tasks = self.unbuilt.values()
        return (t for t in self.unranked if not any(x.is_needed_by(t.policy) for x in tasks))

    def _outcome(self, trial: Trial) -> Outcome:
        if trial in self.failures:
            return {"error": self.failures[trial]}
        return storage.read_json(self.job.file(trial))


def expected_work(rounds: Rounds[Any]) -> float:
    """That of a search's trials, if all policies were to beat `none` alike."""
    total, outcomes = 0.0, None
    with suppress(StopIteration):
        while True:
            trials = (rounds.send(outcomes) if outcomes is not None else next(rounds)).trials
            total += sum(trial.work for trial in trials)
            outcomes = [
                {"policy": str(trial.policy), "users": range(20), "seconds": 0}
                | {"ranks": [11 if trial.policy == NONE else 1, 2] * 10}
                for trial in trials
            ]
    return total
