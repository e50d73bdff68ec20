"""The units of work in a sweep. Plain data that needs no torch."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tta4sr import storage
from tta4sr.core.hashing import draws
from tta4sr.data.dataset import Dataset
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.policy.text import Policy

# Each validation user's id hashes to a position in [0, 1). The users below this are searched on,
# and the rest are held back to check the winner.
SEARCH_SHARE = 0.5

# `ranks`, or a fitted `policy`, with `seconds`; or else `error`. Under replay also each request's
# number of targets in `sizes` and its user in `users`, and `kept_ranks` if both rules were tried.
Outcome = dict[str, Any]


def positions(
    dataset: Dataset, users: list[str], times: np.ndarray | None, seed: int
) -> np.ndarray:
    """Under replay the requests before the median one are searched on, and the later held back."""
    drawn = draws(users, "search", seed)
    if times is None:
        return drawn
    is_late = times >= dataset.manifest["replay"]["confirm_from"]
    return np.where(is_late, SEARCH_SHARE + drawn * (1 - SEARCH_SHARE), drawn * SEARCH_SHARE)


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
