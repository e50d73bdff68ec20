"""Chooses what to ship among a sweep's finalists, from validation data alone."""

import math
from collections.abc import Callable, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from tta4sr.core.sequences import Context
from tta4sr.data.protocol import Protocol
from tta4sr.evaluation.metrics import CONFIDENCE, Difference, Gain
from tta4sr.policy.text import Policy
from tta4sr.report.roles import BASELINES, CONTEXT_ROLES, FINALIST_ROLES, Role

TOLERANCE = 0.01  # of the best N@10, which a policy may give up for being simpler
FEW_REQUESTS = 500  # on fewer, finding no gain does not show that there is none
# A gain that "nothing helps" must rule out: this share of the model's N@10, and at least so much.
_WORTHWHILE_SHARE, _LEAST_WORTHWHILE = 0.1, 0.002
_ERRORS_TO_CONFIRM = 3.2  # a true gain of this many standard errors is confirmed 4 times in 5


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
    finalists: dict[str, Finalist]  # by role, in the order of FINALIST_ROLES
    users: np.ndarray | None = None  # each held-back request's; by default all differ
    protocol: Protocol = field(default_factory=Protocol)

    @cached_property
    def winner(self) -> Finalist:
        """The simplest that is about as good as the best. If nothing is confirmed, the search's
        leader, which is then not shipped."""
        if not self.is_confirmed:
            return self.leaders[0]
        proven = max(one.held_back.mean() for one in self.leaders if self._passes(one))
        safe = [
            one
            for one in self.contenders
            if one.role == Role.NONE or self._passes(one) or one.held_back.mean() >= proven
        ]
        best = max(map(self.score, safe))
        return next(one for one in safe if self.score(one) >= best * (1 - TOLERANCE))

    @property
    def chosen(self) -> Finalist:
        return self.winner if self.is_confirmed else self.finalists[Role.NONE]

    @cached_property
    def is_confirmed(self) -> bool:
        """Whether a leader beats `none` on data that had no say in picking it."""
        return any(map(self._passes, self.leaders))

    @property
    def confidence(self) -> float:
        """The leaders share the risk of a false gain, so it stays at 1 in 40."""
        return 1 - (1 - CONFIDENCE) / len(self.leaders)

    def _passes(self, one: Finalist) -> bool:
        found = self._difference(one)
        return found.mean > 0 and found.p_value < 1 - self.confidence

    def _difference(self, one: Finalist) -> Difference:
        return Difference.of(one.held_back, self.finalists[Role.NONE].held_back, self.users)

    @cached_property
    def requests_needed(self) -> int | None:
        """If the held-back requests neither confirm a gain nor rule one out, about how many would
        confirm the likeliest."""
        baseline = self.finalists[Role.NONE].held_back
        worthwhile = max(_WORTHWHILE_SHARE * baseline.mean(), _LEAST_WORTHWHILE)
        factors = [
            (_ERRORS_TO_CONFIRM * found.error / max(found.mean, worthwhile)) ** 2
            for found in map(self._difference, self.contenders)
            if found.interval[1] > worthwhile
        ]
        if self.is_confirmed or not (factors or len(baseline) < FEW_REQUESTS):
            return None
        needed = max(len(baseline) * max(min(factors, default=0), 2), FEW_REQUESTS)
        return int(round(needed, 1 - int(math.log10(needed))))

    def score(self, one: Finalist) -> float:
        """Validation N@10. A frozen model is at its best just after its cut-off, so a replay counts
        only the later half."""
        halves = [one.held_back] if self.protocol.is_replay else [one.searched, one.held_back]
        return float(np.concatenate(halves).mean())

    def best_of(self, *roles: str) -> str:
        """The role with the best score. `none` is among them."""
        present = [self.finalists[role] for role in (Role.NONE, *roles) if role in self.finalists]
        return max(present, key=self.score).role

    def among(self, is_kept: Callable[[Finalist], bool]) -> Self:
        return replace(
            self, finalists={r: one for r, one in self.finalists.items() if is_kept(one)}
        )

    def including(self, one: Finalist) -> Self:
        every = self.finalists | {one.role: one}
        return replace(self, finalists={r: every[r] for r in FINALIST_ROLES if r in every})

    def chosen_without(self, context: Set[Context]) -> Finalist:
        """For requests that leave this out."""
        if not self.chosen.policy.context & context:
            return self.chosen
        return self.among(lambda one: not one.policy.context & context).chosen

    def gain(self, one: Finalist) -> Gain:
        """Over `none`, on the held-back half."""
        return Gain.paired(one.held_back, self.finalists[Role.NONE].held_back, self.users)

    @property
    def contenders(self) -> list[Finalist]:
        return [one for one in self.finalists.values() if one.can_win]

    @cached_property
    def leaders(self) -> list[Finalist]:
        """Those that are checked against `none`: the best in the search, with and without times
        and kinds, and the plain baselines, which cannot be overfitted. Under replay also the best
        with no model, which does not age."""
        ranked = sorted(self.contenders, key=lambda one: -one.searched.mean())
        by_ids = [one for one in ranked if one.role not in CONTEXT_ROLES]
        ageless = [one for one in by_ids if self.protocol.is_replay and not one.policy.uses_model]
        plain = [one for one in ranked if one.role in BASELINES]
        return list(
            {one.role: one for one in (ranked[0], by_ids[0], *ageless[:1], *plain)}.values()
        )
