"""A sweep's trials: what a worker is asked, and the results so far.

The search runs in rounds. Each of its steps is a generator that yields a `Round`, is sent the
outcomes of those trials, and returns what it found. That lets the executor own the loop, so that
one Ray Tune experiment keeps its workers from the first round to the last.
"""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from tta4sr import storage
from tta4sr.core.accuracy import per_request
from tta4sr.data.protocol import SEARCH_SHARE
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.evaluation.indexing import TableTask
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.policy.text import NONE, Policy

# `ranks`, or a fitted `policy`, with `seconds`; or else `error`. Under replay also each request's
# number of targets in `sizes` and its user in `users`, and `kept_ranks` if both rules were tried.
Outcome = dict[str, Any]
DEPTH = 100  # no choice rests on a deeper metric, so a rank past this may be only a lower bound
_FIT_WORK = 4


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

    @property
    def work(self) -> float:
        """Roughly, in passes over validation with one operator; only for a progress bar."""
        return (self.high - self.low) * (_FIT_WORK if self.fit else 1)


@dataclass(frozen=True)
class SweepJob:
    worker: ClassVar[str] = "tta4sr.search.worker:TrialRunner"

    inputs: Inputs
    seed: int
    outcomes: str  # a folder with one file per finished trial, which is all that resuming needs
    tries_both_rules: bool = False  # seen items excluded, and kept
    tasks: tuple[TableTask, ...] = ()  # that build what the trials score from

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
