"""The search, as rounds of trials.

A round ends before the next is planned, and only ranks are read, so the choice does not depend on
the number of workers or on which trial ends first.
"""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tta4sr.analysis.metrics import MAIN_METRIC, per_user
from tta4sr.augment.registry import PAPER_OPERATORS
from tta4sr.errors import InputError
from tta4sr.policy.text import NONE, Part, Policy
from tta4sr.search.space import Space
from tta4sr.search.trials import SEARCH_SHARE, Outcome, Trial

Rounds = Generator[list[Trial], list[Outcome], None]

RUNGS = (SEARCH_SHARE / 6, SEARCH_SHARE / 2)  # after these shares of users, poor settings stop
_FEWEST_USERS_TO_STOP = 1000
_SURVIVORS = 4  # one in this many goes on
_EARLY_METRIC = "ndcg_at_100"  # on few users it is far less noisy than NDCG@10
_SUGGESTIONS_PER_ROUND = 3
_PRIOR = Part.parse("popularity")  # the control is the model with this alone


@dataclass
class Record:
    """What the search knows of one policy."""

    stage: str  # operators, m, or the role of a blend
    ranks: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int32))
    reached: float = 0.0  # the share of the validation users that the ranks cover
    seconds: float = 0.0
    error: str | None = None

    @property
    def status(self) -> str:
        return "failed" if self.error else "complete" if self.reached == SEARCH_SHARE else "stopped"

    def score(self, metric: str = MAIN_METRIC) -> float:
        return float(per_user(self.ranks, metric).mean()) if len(self.ranks) else 0.0


class Search:
    """Drive `rounds()` to its end; then `roles`, `winner` and `held_back` hold the result."""

    def __init__(self, space: Space, users: int, seed: int, per_operator: bool) -> None:
        self.space, self.seed, self.per_operator = space, seed, per_operator
        self.rungs = [rung for rung in RUNGS if rung * users >= _FEWEST_USERS_TO_STOP]
        self.records: dict[Policy, Record] = {}
        self.tuned: dict[str, Policy] = {}  # each operator's best complete setting
        self.roles: dict[str, Policy] = {"none": NONE}
        self.winner = NONE
        self.held_back: dict[Policy, np.ndarray] = {}
        self.stage = "operators"

    @property
    def parts(self) -> list[Part]:
        """One part for each operator and kind of evidence that the search may use."""
        return [*self.space.parts(), _PRIOR]

    def rounds(self) -> Rounds:
        yield from self._search_operators()
        yield from self._search_m()
        yield from self._fit_blends()
        eligible = ["none", "views", "blend without views", "blend"]
        self.winner = self.best(self.roles[role] for role in eligible if role in self.roles)
        self.stage = "the held-back users"
        finalists = list(dict.fromkeys([self.winner, NONE, self.roles.get("evidence", NONE)]))
        outcomes = yield [Trial(policy, SEARCH_SHARE, 1.0) for policy in finalists]
        for policy, outcome in zip(finalists, outcomes, strict=True):
            if "error" in outcome:
                raise InputError(f"{policy} failed on the held-back users: {outcome['error']}")
            self.held_back[policy] = np.array(outcome["ranks"])

    def best(self, policies: Iterable[Policy]) -> Policy:
        """The first of the best complete policies, or `none` if none is complete."""
        complete = [policy for policy in policies if self.records[policy].status == "complete"]
        return max(complete, key=lambda policy: self.records[policy].score(), default=NONE)

    def _search_operators(self) -> Rounds:
        space, budget = self.space, self.space.trials if self.per_operator else None
        sampled = [name for name in space.operators if space.is_sampled(name)]
        grids = [space.grid(name, budget) for name in space.operators if name not in sampled]
        settings = [policy for grid in grids for policy in grid]

        def is_exempt(policy: Policy) -> bool:
            return self.per_operator or policy.parts[0].name in space.curves

        yield from self._rank([NONE, *filter(is_exempt, settings)], SEARCH_SHARE)
        if error := self.records[NONE].error:
            raise InputError(error)
        if sampled:
            yield from self._sample(sampled)
            settings += [policy for policy in self.records if policy.parts[0].name in sampled]
        racing = [policy for policy in settings if not is_exempt(policy)]
        for rung in self.rungs:
            yield from self._rank(racing, rung)
            racing = [policy for policy in racing if not self.records[policy].error]
            racing.sort(key=lambda policy: -self.records[policy].score(_EARLY_METRIC))
            racing = racing[: max(_SURVIVORS, len(racing) // _SURVIVORS)]
        yield from self._rank([*racing, *filter(is_exempt, settings)], SEARCH_SHARE)
        for name in space.operators:
            if (best := self.best(p for p in self.records if p.parts[0].name == name)) != NONE:
                self.tuned[name] = best
        if self.tuned:
            self.roles["views"] = self.best(self.tuned.values())
        if papers := [policy for name, policy in self.tuned.items() if name in PAPER_OPERATORS]:
            self.roles["paper"] = self.best(papers)

    def _sample(self, names: list[str]) -> Rounds:
        from tta4sr.search.sampler import Sampler

        samplers = [Sampler(name, self.space.operators[name], self.seed) for name in names]  # type: ignore[arg-type]
        is_final = self.per_operator or not self.rungs
        rung, metric = (SEARCH_SHARE, MAIN_METRIC) if is_final else (self.rungs[0], _EARLY_METRIC)
        marks = [*range(0, self.space.trials, _SUGGESTIONS_PER_ROUND), self.space.trials]
        for start, stop in pairwise(marks):
            asked = [sampler.ask() for sampler in samplers for _ in range(start, stop)]
            yield from self._rank(asked, rung)
            scores = {p: self.records[p].score(metric) for p in asked if not self.records[p].error}
            for sampler in samplers:
                sampler.tell(scores)

    def _search_m(self) -> Rounds:
        """For the curve only: more views always help a little, and always cost more."""
        self.stage = "m"
        part = self.roles.get("paper", self.roles.get("views", NONE)).parts[0]
        if "m" in dict(part.settings):
            policies = [Policy((part.with_settings(m=m),)) for m in self.space.m]
            yield from self._rank(policies, SEARCH_SHARE)

    def _fit_blends(self) -> Rounds:
        self.stage = "blends"
        parts = self.space.blend_parts(self._leaders() | self.tuned)
        views = [part for part in parts if not part.is_evidence and part.name != "none"]
        evidence = [part for part in parts if part.is_evidence]
        wanted = {"control": [*NONE.parts, _PRIOR]}
        if evidence:
            wanted |= {"evidence": evidence, "blend without views": [*NONE.parts, *evidence]}
        if views:
            wanted["blend"] = [*NONE.parts, *views, *evidence]
        trials = [Trial(Policy(tuple(ps)), 0, SEARCH_SHARE, fit=True) for ps in wanted.values()]
        # The slowest come first, so that the workers end together.
        outcomes = (yield trials[::-1])[::-1]
        found = {}
        for role, trial, outcome in zip(wanted, trials, outcomes, strict=True):
            if "error" in outcome:
                self.records[trial.policy] = Record(self.stage, error=outcome["error"])
            else:
                found[role] = Policy.parse(outcome["policy"])
        if "blend" in found and all(part.name == "none" for part in found["blend"].views):
            found["blend"] = found.get("blend without views", NONE)  # no view earned a weight
        for part in evidence:
            found.setdefault(f"{part.name} alone", Policy((part,)))
        yield from self._rank(found.values(), SEARCH_SHARE)
        self.roles |= {role: p for role, p in found.items() if not self.records[p].error}

    def _leaders(self) -> dict[str, Policy]:
        """Each operator's best setting among those that got furthest, even if all were stopped."""
        tried = {p: r for p, r in self.records.items() if r.stage == "operators" and not r.error}
        ascending = sorted(tried, key=lambda p: (tried[p].reached, tried[p].score(_EARLY_METRIC)))
        return {policy.parts[0].name: policy for policy in ascending}

    def _rank(self, policies: Iterable[Policy], up_to: float) -> Rounds:
        """Extend each policy's ranks to cover the share `up_to` of the validation users."""
        records = {p: self.records.setdefault(p, Record(self.stage)) for p in policies}
        due = {p: r for p, r in records.items() if r.reached < up_to and not r.error}
        if not due:
            return
        outcomes = yield [Trial(policy, record.reached, up_to) for policy, record in due.items()]
        for record, outcome in zip(due.values(), outcomes, strict=True):
            record.error = outcome.get("error")
            if not record.error:
                record.ranks = np.concatenate([record.ranks, np.array(outcome["ranks"], np.int32)])
                record.reached = up_to
                record.seconds += outcome["seconds"]
