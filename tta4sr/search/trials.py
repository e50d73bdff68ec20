"""The units of work in a sweep. Plain data that needs no torch."""

from dataclasses import dataclass
from typing import Any

from tta4sr import storage
from tta4sr.augment.policy import Policy
from tta4sr.inference.jobs import Setting

# Each validation user draws a number in [0, 1) from their id. Those below this are searched on, and
# the rest are held back to check the winner.
SEARCH_SHARE = 0.5

Outcome = dict[str, Any]  # `ranks`, or a fitted `policy`, with `seconds`; or else `error`


@dataclass(frozen=True)
class Trial:
    """Rank the validation users who drew `low` up to `high`; with `fit`, tune weights on them."""

    policy: Policy
    low: float
    high: float
    fit: bool = False

    @property
    def key(self) -> str:
        return storage.digest([str(self.policy), self.low, self.high, self.fit])


@dataclass(frozen=True)
class SweepJob:
    setting: Setting
    seed: int
    outcomes: str  # a folder with one file per finished trial, which is all that resuming needs

    def file(self, trial: Trial) -> str:
        return storage.join(self.outcomes, f"{trial.key}.json")
