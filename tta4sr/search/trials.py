"""The units of work in a sweep. Plain data that needs no torch."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tta4sr import storage
from tta4sr.jobs.evaluation import Inputs
from tta4sr.policy.text import Policy

# Each validation user's id hashes to a position in [0, 1). The users below this are searched on,
# and the rest are held back to check the winner.
SEARCH_SHARE = 0.5

Outcome = dict[str, Any]  # `ranks`, or a fitted `policy`, with `seconds`; or else `error`


@dataclass(frozen=True)
class Trial:
    """Rank the validation users at positions `low` to `high`, or with `fit` tune on them."""

    policy: Policy
    low: float
    high: float
    fit: bool = False


@dataclass(frozen=True)
class SweepJob:
    worker: ClassVar[str] = "tta4sr.search.worker:TrialRunner"

    inputs: Inputs
    seed: int
    outcomes: str  # a folder with one file per finished trial, which is all that resuming needs

    def file(self, trial: Trial) -> str:
        name = storage.digest([str(trial.policy), trial.low, trial.high, trial.fit])
        return storage.join(self.outcomes, f"{name}.json")
