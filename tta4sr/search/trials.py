"""A sweep's trials: what a worker is asked, the queue that hands them out, and their results.

The search runs in rounds. Each of its steps is a generator that yields a `Round`, is sent the
outcomes of those trials, and returns what it found. That lets the executor own the loop, so that
one Ray Tune experiment keeps its workers from the first round to the last.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from tta4sr import storage
from tta4sr.core.accuracy import per_request
from tta4sr.data.protocol import SEARCH_SHARE
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.policy.text import NONE, Policy

# `ranks`, or a fitted `policy`, with `seconds`; or else `error`. Under replay also each request's
# number of targets in `sizes` and its user in `users`, and `kept_ranks` if both rules were tried.
Outcome = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    """Rank the validation users at positions `low` to `high`, or with `fit` tune on them."""

    policy: Policy
    low: float
    high: float
    fit: bool = False
    keep_seen: bool | None = None  # once the search has settled the policy's parts and its rule
    is_nightly: bool = False  # with each history as it was at the latest refresh

    @property
    def is_settled(self) -> bool:
        return self.keep_seen is not None


@dataclass(frozen=True)
class SweepJob:
    worker: ClassVar[str] = "tta4sr.search.worker:TrialRunner"

    inputs: Inputs
    seed: int
    outcomes: str  # a folder with one file per finished trial, which is all that resuming needs
    tries_both_rules: bool = False  # seen items excluded, and kept

    def file(self, trial: Trial) -> str:
        name = storage.digest(
            [str(trial.policy), trial.low, trial.high, trial.fit, trial.keep_seen, trial.is_nightly]
        )
        return storage.join(self.outcomes, f"{name}.json")


class Round(NamedTuple):
    stage: str  # for the progress line
    trials: list[Trial]


Found = TypeVar("Found")
Rounds = Generator[Round, list[Outcome], Found]


class TrialQueue(Generic[Found]):
    """Hands a search's trials to an executor. Once it `is_finished`, `result` is the search's.

    A trial whose outcome is on file is not handed out again, which is how a sweep resumes.
    """

    def __init__(
        self, rounds: Rounds[Found], job: SweepJob, on_progress: Callable[[str], None]
    ) -> None:
        self.rounds, self.job, self.on_progress = rounds, job, on_progress
        self.failures: dict[Trial, str] = {}
        self.running = self.planned = 0
        self.is_finished = False
        self.result: Found
        self._start(next(rounds))
        self._advance()

    def take(self) -> Trial:
        self.running += 1
        return self.waiting.pop(0)

    def finish(self, trial: Trial, failure: str | None) -> None:
        """When a round's last trial ends, the next round is planned."""
        self.running -= 1
        if failure:
            self.failures[trial] = failure
        self._advance()

    def _start(self, round: Round) -> None:
        finished = set(storage.list_files(self.job.outcomes, ".json"))
        self.round, self.planned = round, self.planned + len(round.trials)
        self.waiting = [trial for trial in round.trials if self.job.file(trial) not in finished]

    def _advance(self) -> None:
        while not (self.waiting or self.running or self.is_finished):
            try:
                self._start(self.rounds.send([*map(self._outcome, self.round.trials)]))
            except StopIteration as end:
                self.is_finished, self.result = True, end.value
        done = self.planned - len(self.waiting) - self.running
        self.on_progress(f"Trials on {self.round.stage}: {done} of {self.planned}")

    def _outcome(self, trial: Trial) -> Outcome:
        if trial in self.failures:
            return {"error": self.failures[trial]}
        return storage.read_json(self.job.file(trial))


@dataclass
class TrialResult:
    """One policy's ranks on the searched requests, joined over its trials so far."""

    stage: str  # operators, m, or blends
    # Ranks under the sweep's seen-item rule, and with seen items kept if both rules are tried.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    reached: float = 0.0  # the share of the validation users that the ranks cover
    seconds: float = 0.0
    error: str | None = None

    def extend(self, outcome: Outcome, up_to: float) -> None:
        for name in outcome.keys() & {"ranks", "kept_ranks", "sizes"}:
            joined = np.append(self.columns.get(name, []), outcome[name])
            self.columns[name] = joined.astype(np.int64)
        self.reached, self.seconds = up_to, self.seconds + outcome["seconds"]

    @property
    def status(self) -> str:
        return "failed" if self.error else "complete" if self.reached == SEARCH_SHARE else "stopped"

    @property
    def prefers_seen(self) -> bool:
        """Whether both rules were tried, and keeping seen items did better."""
        return self._mean("kept_ranks", MAIN_METRIC) > self._mean("ranks", MAIN_METRIC)

    @property
    def ranks(self) -> np.ndarray:
        return self.columns.get("kept_ranks" if self.prefers_seen else "ranks", np.zeros(0))

    @property
    def requests(self) -> int:
        return len(self.columns.get("sizes", self.ranks))

    @property
    def values(self) -> np.ndarray:
        """Each request's N@10."""
        return per_request(self.ranks, MAIN_METRIC, self.columns.get("sizes"))

    def score(self, metric: str = MAIN_METRIC) -> float:
        return self._mean("kept_ranks" if self.prefers_seen else "ranks", metric)

    def _mean(self, column: str, metric: str) -> float:
        if not len(ranks := self.columns.get(column, np.zeros(0))):
            return 0.0
        return float(per_request(ranks, metric, self.columns.get("sizes")).mean())


class Scoreboard(dict[Policy, TrialResult]):
    """The result of every policy that the search has ranked, in the order of their first trials."""

    def __init__(self, keep_seen: bool, buy_again: Policy | None) -> None:
        """The `buy_again` baseline always keeps seen items, or it would be the bestsellers."""
        self.keep_seen, self.buy_again = keep_seen, buy_again

    def rank(self, stage: str, policies: Iterable[Policy], up_to: float) -> Rounds[None]:
        """Extend each policy's ranks to cover the share `up_to` of the validation users."""
        results = {policy: self.setdefault(policy, TrialResult(stage)) for policy in policies}
        trials = [
            Trial(policy, result.reached, up_to, keep_seen=policy == self.buy_again or None)
            for policy, result in results.items()
            if result.reached < up_to and not result.error
        ]
        for trial, outcome in zip(trials, (yield Round(stage, trials)), strict=True):
            self[trial.policy].error = outcome.get("error")
            if "error" not in outcome:
                self[trial.policy].extend(outcome, up_to)

    def best(self, policies: Iterable[Policy]) -> Policy:
        """The first of the best complete policies, or `none` if none is complete."""
        complete = [policy for policy in policies if self[policy].status == "complete"]
        return max(complete, key=lambda policy: self[policy].score(), default=NONE)

    def keeps_seen(self, policy: Policy) -> bool:
        return self.keep_seen or policy == self.buy_again or self[policy].prefers_seen

    def check_succeeded(self, policies: Iterable[Policy]) -> None:
        for policy in policies:
            if error := self[policy].error:
                raise no_decision(policy, error)


def no_decision(policy: Policy, error: str) -> InputError:
    names = "+".join(dict.fromkeys(part.name for part in policy.parts))
    return InputError(
        f"no decision, because the trial of {names if policy.parts[1:] else policy} failed: "
        f"{error}. Run the same command to try it again, or leave the failing part out of --space"
    )
