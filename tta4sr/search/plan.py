"""The search, as rounds of trials.

A round ends before the next is planned, and only ranks are read, so the choice does not depend on
the number of workers or on which trial ends first.
"""

from collections.abc import Generator, Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tta4sr import limits
from tta4sr.core.accuracy import per_request
from tta4sr.errors import InputError
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.parts.views.registry import PAPER_OPERATORS
from tta4sr.policy.text import NONE, Part, Policy
from tta4sr.report.choice import BASELINES, BY_COST, TOLERANCE, Choice, Finalist
from tta4sr.search.blend_plan import POPULARITY, BlendPlan, Blends, affordable, with_model_in_favour
from tta4sr.search.record import Record
from tta4sr.search.setting import Setting
from tta4sr.search.space import Space
from tta4sr.search.trials import SEARCH_SHARE, Outcome, Trial

Rounds = Generator[list[Trial], list[Outcome], None]

RUNGS = (SEARCH_SHARE / 6, SEARCH_SHARE / 2)  # after these shares of users, poor settings stop
_FEWEST_USERS_TO_STOP = 1000
_REQUESTS_PER_SETTING = 4  # the best of many settings on few requests is only the luckiest
_SURVIVORS = 4  # one in this many goes on
_EARLY_METRIC = "ndcg_at_100"  # on few users it is far less noisy than NDCG@10
_SUGGESTIONS_PER_ROUND = 3
_FITTED = "blend", "blend without views", "views", "evidence", "priors", "control"  # slowest first


class Row(NamedTuple):
    policy: Policy
    keep_seen: bool
    searched: Policy  # the same, as the search knew it


class Search:
    """Drive `rounds()` to its end; then `choice` and `rows` hold the result."""

    def __init__(
        self, space: Space, requests: int, seed: int, per_operator: bool, setting: Setting
    ) -> None:
        """`requests` is how many there are to search on."""
        self.space, self.seed, self.per_operator, self.setting = space, seed, per_operator, setting
        self.requests = requests
        self.rungs = [r for r in RUNGS if r / SEARCH_SHARE * requests >= _FEWEST_USERS_TO_STOP]
        self.most_settings = max(
            requests // _REQUESTS_PER_SETTING // (len(space.operators) or 1), 1
        )
        self.records: dict[Policy, Record] = {}
        self.tuned: dict[str, Policy] = {}  # each operator's best complete setting
        self.roles: dict[str, Policy] = {"none": NONE}  # as they were searched
        self.stage = "operators"
        self.choice: Choice
        self.nightly_scores: dict[str, float] = {}  # by role, on the held-back requests
        self.turned: set[Policy] = set()  # blends in which the model's weight was negative
        self._served: dict[Policy, Policy] = {}  # what a replay makes of a policy at the end

    @property
    def parts(self) -> list[Part]:
        """One part for each operator and each table that the search may use."""
        baselines = (part for policy in self.setting.baselines.values() for part in policy.parts)
        return [*filter(self._can_matter, self.space.parts()), POPULARITY, *baselines]

    @property
    def is_reduced(self) -> bool:
        """Whether the requests are too few for all of the space."""
        parts = [*filter(self._can_matter, self.space.blend_parts({}))]
        settings = max(map(self.space.size, self.space.operators), default=0)
        return settings > self.most_settings or affordable(parts, self.requests) != parts

    @property
    def rows(self) -> dict[str, Row]:
        """What the test ranks, by role. The baselines stay plain, even if one is chosen."""
        searched = {"chosen": self.choice.chosen.policy} | self.roles
        searched |= self.tuned if self.per_operator else {}
        return {
            role: Row(p if role in BASELINES else self._served.get(p, p), self.keeps_seen(p), p)
            for role, p in searched.items()
        }

    def keeps_seen(self, policy: Policy) -> bool:
        is_asked_for = self.setting.keep_seen or self._is_buy_again(policy)
        return is_asked_for or self.records[policy].prefers_seen

    def rounds(self) -> Rounds:
        yield from self._search_operators()
        yield from self._search_m()
        yield from self._fit_blends()
        yield from self._choose()
        yield from self._try_retiring()
        yield from self._judge_nightly_lists()

    def _choose(self) -> Rounds:
        """Rank the held-back half. A replay also tunes its blends again, on all of validation."""
        self.stage = "the held-back users"
        finalists = {role: self.roles[role] for role in BY_COST if role in self.roles}
        fitted = [self.roles.get(role, NONE) for role in _FITTED if self.setting.is_replay]
        blends = [p for p in dict.fromkeys(fitted) if len(p.parts) > 1 and p not in self.turned]
        refits = [Trial(policy, 0, 1, True, self.keeps_seen(policy)) for policy in blends]
        checks = {p: self._held_back(p, self.keeps_seen(p)) for p in finalists.values()}
        trials = [*refits, *checks.values()]
        outcomes = dict(zip(trials, _succeeded(trials, (yield trials)), strict=True))
        for trial in refits:
            refitted = Policy.parse(outcomes[trial]["policy"])
            if with_model_in_favour(refitted) == refitted:  # or else the confirmed weights stay
                self._served[trial.policy] = refitted
        held_back = {policy: _values(outcomes[trial]) for policy, trial in checks.items()}
        self.choice = Choice(
            {
                role: Finalist(role, p, self.records[p].values, held_back[p], self._can_win(role))
                for role, p in finalists.items()
            },
            np.array(outcomes[checks[NONE]]["users"]) if self.setting.is_replay else None,
        )

    def _can_win(self, role: str) -> bool:
        """A space of views alone never ends in a policy from the log."""
        return role not in BASELINES or any(part.is_evidence for part in self.space.parts())

    def _try_retiring(self) -> Rounds:
        """Validation holds only active users, so it barely shows what retiring is for: the lists of
        users who have been away, which would be full of items that are gone."""
        chosen, retire = self.choice.chosen, self.setting.retire

        def has_room(policy: Policy) -> bool:
            names = [part.name for part in policy.parts]
            return (
                bool(policy.evidence) and "retire" not in names and len(names) < limits.POLICY_PARTS
            )

        if not retire or chosen.role == "bestsellers" or not has_room(chosen.policy):
            return
        policy = Policy((*chosen.policy.parts, retire))
        trials = [self._held_back(policy, self.keeps_seen(chosen.policy))]
        (outcome,) = _succeeded(trials, (yield trials))
        if _values(outcome).mean() >= chosen.held_back.mean() * (1 - TOLERANCE):
            for one in self.choice.finalists.values():
                if has_room(served := self._served.get(one.policy, one.policy)):
                    self._served[one.policy] = Policy((*served.parts, retire))

    def _judge_nightly_lists(self) -> Rounds:
        """A policy that leans on the user's latest events can be the worst one without them."""
        if not self.setting.is_replay or self.choice.chosen.role == "none":
            return
        self.stage = "nightly lists"
        finalists = [one for one in self.choice.finalists.values() if one.can_win]
        policies = dict.fromkeys(one.policy for one in finalists)
        trials = [Trial(p, SEARCH_SHARE, 1.0, False, self.keeps_seen(p), True) for p in policies]
        outcomes = dict(zip(policies, _succeeded(trials, (yield trials)), strict=True))
        self.nightly_scores = {f.role: float(_values(outcomes[f.policy]).mean()) for f in finalists}

    @property
    def nightly_role(self) -> str:
        """The chosen one if it is about as good as the best for nightly lists, or the simplest."""
        if not (scores := self.nightly_scores):
            return "none"
        enough = max(scores.values()) * (1 - TOLERANCE)
        if scores[self.choice.chosen.role] >= enough:
            return "chosen"
        return next(role for role, score in scores.items() if score >= enough)

    @staticmethod
    def _held_back(policy: Policy, keep_seen: bool) -> Trial:
        return Trial(policy, SEARCH_SHARE, 1.0, False, keep_seen)

    def _is_buy_again(self, policy: Policy) -> bool:
        """That row always keeps seen items. Without them it would be the bestsellers."""
        return policy == self.setting.baselines.get("buy again")

    def _can_matter(self, part: Part) -> bool:
        return part.name != "repeat" or self.setting.may_keep_seen

    def best(self, policies: Iterable[Policy]) -> Policy:
        """The first of the best complete policies, or `none` if none is complete."""
        complete = [policy for policy in policies if self.records[policy].status == "complete"]
        return max(complete, key=lambda policy: self.records[policy].score(), default=NONE)

    def _search_operators(self) -> Rounds:
        space, trials = self.space, min(self.space.trials, self.most_settings)
        budget = trials if self.per_operator else self.most_settings
        sampled = [name for name in space.operators if space.is_sampled(name)]
        grids = [space.grid(name, budget) for name in space.operators if name not in sampled]
        settings = [policy for grid in grids for policy in grid]

        def is_exempt(policy: Policy) -> bool:
            return self.per_operator or policy.parts[0].name in space.curves

        yield from self._rank([NONE, *filter(is_exempt, settings)], SEARCH_SHARE)
        if error := self.records[NONE].error:
            raise InputError(error)
        if sampled:
            yield from self._sample(sampled, trials)
            settings += [policy for policy in self.records if policy.parts[0].name in sampled]
        racing = [policy for policy in settings if not is_exempt(policy)]
        for rung in self.rungs:
            yield from self._rank(racing, rung)
            racing = [policy for policy in racing if not self.records[policy].error]
            racing.sort(key=lambda policy: -self.records[policy].score(_EARLY_METRIC))
            racing = racing[: max(_SURVIVORS, len(racing) // _SURVIVORS)]
        yield from self._rank([*racing, *filter(is_exempt, settings)], SEARCH_SHARE)
        for name in space.operators:
            # A bad setting may fail, but not one that survived a cut, nor all of an operator's.
            tried = {p: r for p, r in self.records.items() if p.parts[0].name == name}
            has_working = not all(record.error for record in tried.values())
            self._check(p for p, record in tried.items() if record.reached or not has_working)
            if (best := self.best(tried)) != NONE:
                self.tuned[name] = best
        if self.tuned:
            self.roles["views"] = self.roles["operator"] = self.best(self.tuned.values())
        if papers := [policy for name, policy in self.tuned.items() if name in PAPER_OPERATORS]:
            self.roles["paper"] = self.best(papers)

    def _sample(self, names: list[str], trials: int) -> Rounds:
        from tta4sr.search.sampler import Sampler

        samplers = [Sampler(name, self.space.operators[name], self.seed) for name in names]  # type: ignore[arg-type]
        is_final = self.per_operator or not self.rungs
        rung, metric = (SEARCH_SHARE, MAIN_METRIC) if is_final else (self.rungs[0], _EARLY_METRIC)
        marks = [*range(0, trials, _SUGGESTIONS_PER_ROUND), trials]
        for start, stop in pairwise(marks):
            asked = [sampler.ask() for sampler in samplers for _ in range(start, stop)]
            yield from self._rank(asked, rung)
            scores = {p: self.records[p].score(metric) for p in asked if not self.records[p].error}
            for sampler in samplers:
                sampler.tell(scores)

    def _search_m(self) -> Rounds:
        """For the curve only: more views always help a little, and always cost more."""
        self.stage = "m"
        part = self.roles.get("paper", self.roles.get("operator", NONE)).parts[0]
        if "m" in dict(part.settings):
            policies = [Policy((part.with_settings(m=m),)) for m in self.space.m]
            yield from self._rank(policies, SEARCH_SHARE)

    def _fit_blends(self) -> Rounds:
        self.stage = "blends"
        parts = self.space.blend_parts(self._leaders() | self.tuned)
        plan, found = (
            BlendPlan(affordable([*filter(self._can_matter, parts)], self.requests)),
            Blends(),
        )
        yield from self._fit(plan.first_round(), found)
        yield from self._fit(plan.second_round(found), found)
        if "views" in found:
            # If no view earned a weight, the row is that of the same blend without them.
            if not found.get("blend", NONE).augments:
                found["blend"] = found.get("blend without views", found["views"])
            if not found["views"].augments:
                del found["views"]
        found |= self.setting.baselines | plan.alone()
        yield from self._rank(found.values(), SEARCH_SHARE)
        self._check(found.values())
        self.roles |= found

    def _check(self, policies: Iterable[Policy]) -> None:
        for policy in policies:
            if error := self.records[policy].error:
                raise _no_decision(policy, error)

    def _fit(self, blends: Blends, found: Blends) -> Rounds:
        """Add each blend to `found` with tuned weights."""
        trials = [Trial(policy, 0, SEARCH_SHARE, fit=True) for policy in blends.values()]
        for role, outcome in zip(blends, (yield trials) if trials else (), strict=True):
            if "error" in outcome:
                if blends[role].evidence or self.records[NONE].score("mrr"):
                    raise _no_decision(blends[role], outcome["error"])
                continue  # the model can list none of the targets, so it has nothing to tune on
            found[role] = with_model_in_favour(tuned := Policy.parse(outcome["policy"]))
            if found[role] != tuned:
                self.turned.add(found[role])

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
        outcomes = yield [
            Trial(policy, record.reached, up_to, keep_seen=self._is_buy_again(policy) or None)
            for policy, record in due.items()
        ]
        for record, outcome in zip(due.values(), outcomes, strict=True):
            record.error = outcome.get("error")
            if not record.error:
                record.extend(outcome, up_to)


def _succeeded(trials: list[Trial], outcomes: list[Outcome]) -> list[Outcome]:
    for trial, outcome in zip(trials, outcomes, strict=True):
        if "error" in outcome:
            raise _no_decision(trial.policy, outcome["error"])
    return outcomes


def _no_decision(policy: Policy, error: str) -> InputError:
    names = "+".join(dict.fromkeys(part.name for part in policy.parts))
    return InputError(
        f"no decision, because the trial of {names if policy.parts[1:] else policy} failed: "
        f"{error}. Run the same command to try it again, or leave the failing part out of --space"
    )


def _values(outcome: Outcome) -> np.ndarray:
    sizes = np.array(outcome["sizes"]) if "sizes" in outcome else None
    return per_request(np.array(outcome["ranks"]), MAIN_METRIC, sizes)
