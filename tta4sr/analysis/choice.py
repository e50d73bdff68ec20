"""Chooses what to ship among a sweep's finalists, from validation data alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tta4sr.analysis.metrics import CONFIDENCE, Difference, Gain
from tta4sr.policy.text import Policy

# The roles of the finalists, from the least to run to the most.
BY_COST = (
    "none",
    "bestsellers",
    "buy again",
    "evidence",
    "priors",
    "operator",
    "views",
    "blend without views",
    "blend",
)
TOLERANCE = 0.01  # of the best N@10, which a policy may give up for being simpler


@dataclass(frozen=True)
class Finalist:
    """With each request's N@10 on the half that was searched on, and on the half held back."""

    role: str
    policy: Policy
    searched: np.ndarray
    held_back: np.ndarray
    can_win: bool = True


@dataclass(frozen=True)
class Choice:
    finalists: dict[str, Finalist]  # by role, in the order of BY_COST
    users: np.ndarray | None = None  # under replay, each held-back request's

    @cached_property
    def winner(self) -> Finalist:
        """The simplest that is about as good as the best. If nothing is confirmed, the search's
        leader, which is then not shipped."""
        if not self.is_confirmed:
            return self.leaders[0]
        best = max(map(self.score, self._rivals))
        return next(one for one in self._rivals if self.score(one) >= best * (1 - TOLERANCE))

    @property
    def chosen(self) -> Finalist:
        return self.winner if self.is_confirmed else self.finalists["none"]

    @cached_property
    def is_confirmed(self) -> bool:
        """Whether a leader of the search beats `none` on data that had no say in picking it.

        Two leaders share the risk of a false gain, so it stays at 1 in 40.
        """
        baseline, leaders = self.finalists["none"].held_back, self.leaders
        found = (Difference.of(one.held_back, baseline, self.users) for one in leaders)
        return any(d.mean > 0 and d.p_value * len(leaders) < 1 - CONFIDENCE for d in found)

    def score(self, one: Finalist) -> float:
        """Validation N@10. A frozen model is at its best just after its cut-off, so a replay counts
        only the later half."""
        halves = [one.held_back] if self.is_replay else [one.searched, one.held_back]
        return float(np.concatenate(halves).mean())

    def best_of(self, *roles: str) -> str:
        """The role with the best score. `none` is among them."""
        present = [self.finalists[role] for role in ("none", *roles) if role in self.finalists]
        return max(present, key=self.score).role

    def gain(self, one: Finalist) -> Gain:
        """Over `none`, on the held-back half."""
        return Gain.paired(one.held_back, self.finalists["none"].held_back, self.users)

    @property
    def is_replay(self) -> bool:
        return self.users is not None

    @property
    def _rivals(self) -> list[Finalist]:
        return [one for one in self.finalists.values() if one.can_win]

    @cached_property
    def leaders(self) -> list[Finalist]:
        """The best in the search. Under replay also the best with no model, which does not age."""
        first, *others = sorted(self._rivals, key=lambda one: -one.searched.mean())
        ageless = [one for one in others if not one.policy.uses_model]
        return [first, *ageless[:1]] if self.is_replay and first.policy.uses_model else [first]
