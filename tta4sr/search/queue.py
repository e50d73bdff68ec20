"""Hands a search's trials to whatever runs them, one round at a time."""

from collections.abc import Callable

from tta4sr import storage
from tta4sr.search.plan import Rounds
from tta4sr.search.trials import Outcome, SweepJob, Trial


class TrialQueue:
    """A trial whose outcome is on file is not handed out again, which is how a sweep resumes."""

    def __init__(
        self, rounds: Rounds, job: SweepJob, on_progress: Callable[[int, int], None]
    ) -> None:
        """`on_progress` gets the numbers of trials done and planned."""
        self.rounds, self.job, self.on_progress = rounds, job, on_progress
        self.round: list[Trial] = []
        self.waiting: list[Trial] = []
        self.failures: dict[Trial, str] = {}
        self.running = self.planned = 0
        self._advance()

    @property
    def is_finished(self) -> bool:
        return not self.round

    def take(self) -> Trial:
        self.running += 1
        return self.waiting.pop(0)

    def finish(self, trial: Trial, failure: str | None) -> None:
        """When a round's last trial ends, the next round is planned."""
        self.running -= 1
        if failure:
            self.failures[trial] = failure
        self._advance()

    def _advance(self) -> None:
        while not (self.waiting or self.running):
            outcomes = [self._outcome(trial) for trial in self.round]
            try:
                self.round = self.rounds.send(outcomes) if self.round else next(self.rounds)
            except StopIteration:
                self.round = []
                break
            self.planned += len(self.round)
            finished = set(storage.list_files(self.job.outcomes, ".json"))
            self.waiting = [trial for trial in self.round if self.job.file(trial) not in finished]
        self.on_progress(self.planned - len(self.waiting) - self.running, self.planned)

    def _outcome(self, trial: Trial) -> Outcome:
        if trial in self.failures:
            return {"error": self.failures[trial]}
        return storage.read_json(self.job.file(trial))
