"""What a sweep found, as figures and judgements. page/verdict.txt puts them into words.

A part of a policy is credited with a gain only if the test's interval for it is above zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tta4sr.data.dataset import target_kinds
from tta4sr.evaluation.evaluation import Results
from tta4sr.evaluation.metrics import Gain
from tta4sr.policy.rules import CandidateRules
from tta4sr.policy.text import NONE, Policy
from tta4sr.report.choice import Choice
from tta4sr.report.roles import CONTEXT_ROLES, Role

# Where a figure becomes worth a sentence.
_MOSTLY_KNOWN = 0.8  # of the targets
_MANY_TOO_NEW = 0.1  # of the targets
_MANY_DORMANT = 0.02  # of the top-10 slots
_LEAST_COVERAGE = 0.8  # of the model's own
_MANY_DROPPED = 0.01  # of the log's rows
_VIEWS = Role.FEWER_VIEWS, Role.OPERATOR, Role.VIEWS, Role.TIME_VIEWS


class NightlyLists(NamedTuple):
    role: str  # of the row that the nightly lists use
    gain: Gain  # over the model's own nightly lists


class Retraining(NamedTuple):
    date: str
    alone: float  # the retrained model's N@10
    gain: Gain  # from putting it in the frozen one's place, under the chosen policy
    adapting: Gain | None = None  # of the frozen one kept current, over the retrained one alone


class FasterRefresh(NamedTuple):
    every: str
    gain: Gain  # over the chosen policy at the judged interval


@dataclass(frozen=True)
class Verdict:
    choice: Choice  # from validation
    test: Results
    roles: dict[str, Policy]  # the test's rows, `chosen` among them, and after a veto `rejected`
    turned: list[str]  # the roles in which the model's negative weight was flipped
    dataset: Mapping[str, Any]  # its manifest
    rules: CandidateRules
    refresh_every: str | None  # under replay
    breakdown: dict[str, Any]  # as in metrics.json
    nightly: NightlyLists | None
    retraining: Retraining | None
    faster_refresh: FasterRefresh | None
    is_opaque: bool = False

    @property
    def chosen(self) -> Policy:
        return self.roles[Role.CHOSEN]

    @property
    def role(self) -> str:
        """Of the finalist that is shipped."""
        return Role.NONE if self.chosen == NONE else self.choice.chosen.role

    @property
    def target_kinds(self) -> list[str]:
        return target_kinds(self.dataset["kinds"])

    def gain(self, role: str, over: str = Role.NONE) -> Gain:
        return self.test.gain(self.roles[role], self.roles[over])

    # What helps.

    @property
    def by_ids(self) -> str:
        """The winner to which the parts for kinds and times were added."""
        return self.choice.among(lambda one: one.role not in CONTEXT_ROLES).winner.role

    @property
    def credited(self) -> str:
        """The role whose parts get credit, so that what times and kinds add goes to none."""
        return self.by_ids if self.role in (Role.WITH_KINDS, Role.WITH_TIMES) else Role.CHOSEN

    @property
    def context_adds(self) -> dict[str, Gain]:
        """By role, each against the best of what it was added to."""
        steps = [role for role in (Role.WITH_KINDS, Role.WITH_TIMES) if role in self.roles]
        before = [self.choice.best_of(self.by_ids, Role.EVIDENCE, *steps[:n]) for n in (0, 1)]
        return {role: self.gain(role, over) for role, over in zip(steps, before, strict=False)}

    @property
    def best_views(self) -> str | None:
        """The role that shows what views do without the log: the chosen one, or else the best."""
        tried = [role for role in _VIEWS if role in self.roles]
        if self.choice.chosen.role in tried:
            return self.choice.chosen.role
        return max(tried, key=lambda r: self.choice.score(self.choice.finalists[r]), default=None)

    def views_add(self, role: str) -> Gain | None:
        """Against the same kind of policy without views."""
        if not self.roles.get(role, NONE).augments:
            return None
        if self.roles[role].scopes:
            return self.gain(role, Role.KEPT_CURRENT)
        if self.roles[role].evidence and Role.BLEND_WITHOUT_VIEWS in self.roles:
            return self.gain(role, Role.BLEND_WITHOUT_VIEWS)
        return self.gain(role, self.choice.best_of(Role.PRIORS))

    def credits_views(self, role: str) -> bool:
        """They must also beat the best simpler policy, since a blend without them can be poor."""
        added = self.views_add(role)
        is_blend = self.roles[role].evidence and not self.roles[role].scopes
        simpler = self.choice.best_of(Role.EVIDENCE) if is_blend else Role.NONE
        return bool(added and added.low > 0 and self.gain(role, simpler).low > 0)

    @property
    def credits_priors(self) -> bool:
        has_any = any(part.is_model_table and not part.augments for part in self.chosen.parts)
        return has_any and Role.PRIORS in self.roles and self.gain(Role.PRIORS).low > 0

    @property
    def credits_evidence(self) -> bool:
        """Against the best that the model can do without the log, with views if the choice has."""
        views = _VIEWS if self.chosen.augments else ()
        rival = self.choice.best_of(Role.PRIORS, *views)
        return bool(self.chosen.evidence) and self.gain(Role.CHOSEN, rival).low > 0

    @property
    def model_adds(self) -> Gain | None:
        """What the frozen one adds to the evidence alone."""
        own = self.roles[self.credited]
        has_both = own.uses_model and own.evidence and not own.scopes
        role = self.credited if has_both else Role.BLEND_WITHOUT_VIEWS
        return self.adds_to_evidence(role)

    def adds_to_evidence(self, role: str) -> Gain | None:
        has_rows = role in self.roles and Role.EVIDENCE in self.roles
        return self.gain(role, Role.EVIDENCE) if has_rows else None

    # What puts the figures in doubt. A share is None unless it is worth stating.

    @property
    def few_known(self) -> float | None:
        """The share of the test's targets that the model knows."""
        known = 1 - self.test.counts["unknown_targets"] / self.test.counts["targets"]
        return known if known < _MOSTLY_KNOWN else None

    @property
    def repeats(self) -> dict[str, Any] | None:
        """How repeats and first-time targets fare, if the policy can list both."""
        return self.breakdown["repeats"] if self.rules.keep_seen else None

    @property
    def many_too_new(self) -> float | None:
        """The share of the test's targets that were new since the last refresh."""
        share = self.test.counts.get("too_new_targets", 0) / self.test.counts["targets"]
        return share if share >= _MANY_TOO_NEW else None

    @property
    def many_dropped(self) -> float | None:
        """The share of the log's rows that the dataset dropped as repeats."""
        share = self.dataset["dropped"].get("repeat", 0) / self.dataset["input"]["rows"]
        return share if share >= _MANY_DROPPED else None

    @property
    def lists_many_dormant(self) -> bool:
        dormant = self.breakdown["dormant"]
        return bool(dormant) and dormant["slots"][str(self.chosen)] > _MANY_DORMANT

    @property
    def loses_coverage(self) -> bool:
        coverage = self.breakdown["coverage"]
        return coverage[str(self.chosen)] < _LEAST_COVERAGE * coverage[str(NONE)]

    @property
    def needs_replay(self) -> bool:
        """Whether the log could be replayed, and this split of it is no ground for a decision."""
        is_unlike_serving = not self.dataset["cutoffs"] or self.many_dropped
        return bool(self.dataset["period"] and is_unlike_serving)

    # What the chosen policy does.

    @property
    def ingredients(self) -> dict[str, list[str]]:
        """Its parts in words, by what they are there for."""
        parts = self.chosen.parts
        retiring = [part for part in parts if part.name == "retire"]
        counted = [part for part in self.chosen.evidence if part not in retiring]
        favoured = {part.words for part in counted if part.weight > 0}
        groups = {
            "asked": [part for part in parts if part.asks_model],
            "derived": [part for part in parts if part.is_model_table and not part.asks_model],
            "favoured": [part for part in counted if part.words in favoured],
            "marked_down": [part for part in counted if part.words not in favoured],
            "retired": retiring,
        }
        return {name: [*dict.fromkeys(p.words for p in group)] for name, group in groups.items()}
