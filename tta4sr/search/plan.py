"""The search, as rounds of trials.

A round ends before the next is planned, and only ranks are read, so the choice does not depend on
the number of workers or on which trial ends first.
"""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tta4sr.accuracy import per_request
from tta4sr.analysis.metrics import MAIN_METRIC, Grouping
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
_FITTED = "blend", "blend without views", "evidence", "control"  # the slowest first
_NOT_ALONE = "recent", "novelty", "repeat", "new_items"  # under replay they get no row of their own
_PRIOR = Part.parse("popularity")  # the control is the model with this alone


@dataclass
class Record:
    """What the search knows of one policy."""

    stage: str  # operators, m, or blends
    # Ranks under the sweep's seen-item rule, and with seen items kept if both rules are tried.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    reached: float = 0.0  # the share of the validation users that the ranks cover
    seconds: float = 0.0
    error: str | None = None
    needs_seen: bool = False  # buy-again is only bestsellers without them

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
        if self.needs_seen:
            return "kept_ranks" in self.columns
        return self._mean("kept_ranks", MAIN_METRIC) > self._mean("ranks", MAIN_METRIC)

    @property
    def ranks(self) -> np.ndarray:
        return self.columns.get("kept_ranks" if self.prefers_seen else "ranks", np.zeros(0))

    @property
    def requests(self) -> int:
        return len(self.columns.get("sizes", self.ranks))

    def score(self, metric: str = MAIN_METRIC) -> float:
        return self._mean("kept_ranks" if self.prefers_seen else "ranks", metric)

    def _mean(self, column: str, metric: str) -> float:
        if not len(ranks := self.columns.get(column, np.zeros(0))):
            return 0.0
        return float(per_request(ranks, metric, self.columns.get("sizes")).mean())


class Search:
    """Drive `rounds()` to its end; then `roles`, `winner` and `held_back` hold the result."""

    def __init__(
        self,
        space: Space,
        users: int,
        seed: int,
        per_operator: bool,
        baselines: dict[str, Policy] | None = None,
        keep_seen: bool = False,
    ) -> None:
        """`baselines` are a replay's plain rivals, by role. `keep_seen` is the sweep's own rule."""
        self.baselines, self.keep_seen = baselines or {}, keep_seen
        self.is_replay = baselines is not None
        self.refitted: dict[Policy, Policy] = {}  # under replay, to the whole validation period
        self.grouping = Grouping()  # of the held-back ranks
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

    def keeps_seen(self, policy: Policy) -> bool:
        searched = next((old for old, new in self.refitted.items() if new == policy), policy)
        return self.keep_seen or self.records[searched].prefers_seen

    def rounds(self) -> Rounds:
        yield from self._search_operators()
        yield from self._search_m()
        yield from self._fit_blends()
        # A space of views alone never ends in a policy without them.
        has_evidence = any(part.is_evidence for part in self.space.parts())
        no_model = [*self.baselines, "evidence"] if has_evidence else []
        self.winner = self._best_of(["none", "views", *no_model, "blend without views", "blend"])
        yield from self._confirm(self._best_of(no_model) if self.is_replay else NONE)

    def _best_of(self, roles: list[str]) -> Policy:
        return self.best(self.roles[role] for role in roles if role in self.roles)

    def _confirm(self, without_model: Policy) -> Rounds:
        """Rank the held-back users. A replay also tunes its blends again, on all of validation."""
        self.stage = "the held-back users"
        evidence = self.roles.get("evidence", NONE)
        finalists = dict.fromkeys([self.winner, NONE, evidence, without_model])
        fitted = [self.roles.get(role, NONE) for role in _FITTED] if self.is_replay else []
        blends = [policy for policy in dict.fromkeys(fitted) if len(policy.parts) > 1]
        trials = [Trial(policy, 0, 1, True, self.keeps_seen(policy)) for policy in blends]
        trials += [Trial(p, SEARCH_SHARE, 1.0, False, self.keeps_seen(p)) for p in finalists]
        for trial, outcome in zip(trials, (yield trials), strict=True):
            if "error" in outcome:
                raise InputError(
                    f"{trial.policy} failed on the held-back users: {outcome['error']}"
                )
            if trial.fit:
                self.refitted[trial.policy] = Policy.parse(outcome["policy"])
                continue
            self.held_back[trial.policy] = np.array(outcome["ranks"])
            if "sizes" in outcome:
                self.grouping = Grouping(np.array(outcome["sizes"]), np.array(outcome["users"]))
        if NONE not in (self.winner, without_model):
            # A frozen model is at its best just after its cut-off, which is where the search looks.
            # It stays only if its lead over the best policy without it lasts.
            lead = self.grouping.gain(self.held_back[self.winner], self.held_back[without_model])
            self.winner = self.winner if lead.value > 0 else without_model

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
            no_model = [part for part in evidence if part.name != "new_items"] or evidence
            wanted |= {"evidence": no_model, "blend without views": [*NONE.parts, *evidence]}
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
        found |= self.baselines
        for part in evidence:
            if not (self.is_replay and part.name in _NOT_ALONE):
                found.setdefault(f"{part.name} alone", Policy((part,)))
        yield from self._rank(found.values(), SEARCH_SHARE)
        if "buy again" in found:
            self.records[found["buy again"]].needs_seen = True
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
                record.extend(outcome, up_to)
