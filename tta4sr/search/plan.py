"""The steps of a search, from a space of policies to the rows that the test will rank.

It uses validation data alone. A round of trials ends before the next is planned, and only ranks are
read, so the choice does not depend on the number of workers or on which trial ends first.
`yield from` waits for a step's trials, and gives what the step found.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from tta4sr import limits
from tta4sr.core.accuracy import per_request
from tta4sr.core.durations import SECOND, format_duration
from tta4sr.core.sequences import CONTEXT
from tta4sr.data.dataset import Dataset
from tta4sr.data.protocol import SEARCH_SHARE, Protocol
from tta4sr.data.schedule import dormancy, pace
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.policy.text import NONE, Part, Policy
from tta4sr.report.choice import TOLERANCE, Choice, Finalist
from tta4sr.report.roles import BASELINES, FINALIST_ROLES, Role
from tta4sr.search import blend_plan, operators
from tta4sr.search.space import Space
from tta4sr.search.trials import Outcome, Round, Rounds, Scoreboard, Trial, no_decision

_HELD_BACK = "the held-back users"
_HOPELESS = 0.8  # of the best blend's N@10


@dataclass(frozen=True)
class SearchSetup:
    """What a dataset and the seen-item flag mean for a search."""

    protocol: Protocol = field(default_factory=Protocol)
    keep_seen: bool = False  # the sweep's own rule
    tries_both_rules: bool = False  # each row takes the seen-item rule that is better for it
    baselines: dict[str, Policy] = field(default_factory=dict)  # by role
    dormant_after: str = "60d"  # a replay retires the items that have had no event for so long
    time_step: float = 0  # the least time between two of the log's events, in seconds
    basket_size: float = 1  # the mean number of a request's targets

    @classmethod
    def of(cls, data: Dataset, keep_seen: bool | None) -> Self:
        """`keep_seen` is the flag, or None if it was not given."""
        has_repeats = keep_seen is not False and _has_repeats(data)
        baselines: dict[str, Policy] = {}
        popular, dormant_after = "popularity", cls.dormant_after
        if data.manifest["period"]:
            dormant_after = dormancy(data)
            popular = f"recent:half_life={format_duration(7 * pace(data))}"
            baselines[Role.BESTSELLERS] = Policy.parse(popular)
        if has_repeats:  # the weight is so large that popularity only orders equal counts
            baselines[Role.BUY_AGAIN] = Policy.parse(f"repeat:by=count,weight=1000+{popular}")
        tries_both = has_repeats and keep_seen is None
        step = data.grain.step / SECOND if data.manifest["period"] else 0
        size = float(data.locate("validation").sizes.mean())
        return cls(data.protocol, bool(keep_seen), tries_both, baselines, dormant_after, step, size)

    @property
    def retire(self) -> Part:
        return Part.of("retire", {"after": self.dormant_after})

    def can_matter(self, part: Part) -> bool:
        if part.fade and part.fade < self.time_step:  # the log shows no event that is so fresh
            return False
        return not part.needs("seen items") or self.keep_seen or self.tries_both_rules


def _has_repeats(data: Dataset) -> bool:
    """Among the targets that are searched on. Without any, excluding seen items cannot lose."""
    if not data.manifest["options"]["keep_repeats"]:
        return False
    stop = data.searched_requests()
    return bool(data.requests("validation", 0, stop).repeats().any())


class Row(NamedTuple):
    """A policy for the test to rank."""

    policy: Policy  # as shipped. A replay refits the searched one on all validation, plus `retire`
    keep_seen: bool
    searched: Policy
    is_model_flipped: bool  # tuning gave the model a negative weight, whose sign was then flipped


@dataclass(frozen=True)
class SearchResult:
    board: Scoreboard
    choice: Choice
    rows: dict[str, Row]  # by role, the chosen one first
    nightly_scores: dict[str, float]  # by role, on the held-back requests
    nightly_role: str | None  # the row that nightly lists use; only a replay judges those
    tried_both_rules: bool

    @property
    def nightly(self) -> Row | None:
        return self.rows[self.nightly_role] if self.nightly_role else None

    def fallbacks(self, role: str) -> list[Row]:
        """What serves this row's requests that bring no times, and then those with only ids."""
        if not (policy := self.rows[role].policy).context:
            return []
        if role != Role.CHOSEN and not policy.evidence:  # so that it still needs no log
            return [self.rows[Role.NONE]]
        with_kinds = self.rows[self.choice.chosen_without({"times"}).role]
        is_between = "times" in policy.context and with_kinds.policy.context
        return [*([with_kinds] if is_between else []), self.rows[Role.WITHOUT_TIMES]]


@dataclass(frozen=True)
class Search:
    space: Space
    requests: int  # how many there are to search on
    seed: int
    per_operator: bool
    setup: SearchSetup
    first_cut: int | None = None  # in requests, if a budget sets it

    def for_opaque_model(self) -> Self:
        """Within a budget of forward passes, which leaves none for the report's curves."""
        first = operators.first_cut_of_opaque(self.space, self.requests)
        if self.per_operator or not first:
            return self
        return replace(self, space=self.space.model_copy(update={"curves": []}), first_cut=first)

    @property
    def parts(self) -> list[Part]:
        """One part for each operator and each table that the search may use."""
        own = filter(self.setup.can_matter, self.space.parts())
        baselines = (part for policy in self.setup.baselines.values() for part in policy.parts)
        retire = [self.setup.retire] if self.setup.protocol.is_replay else []
        return [*own, blend_plan.POPULARITY, *baselines, *retire]

    @property
    def is_reduced(self) -> bool:
        """Whether the requests are too few for all of the space."""
        space = self._by_ids_alone
        parts = [*filter(self.setup.can_matter, space.blend_parts({}))]
        settings = max(map(space.size, space.operators), default=0)
        has_too_many = settings > operators.most_settings(space, self.requests)
        return has_too_many or self._affordable(space, {}) != parts

    @property
    def _by_ids_alone(self) -> Space:
        return self.space.only(lambda part: not blend_plan.uses_context(part))

    def rounds(self) -> Rounds[SearchResult]:
        space, setup = self._by_ids_alone, self.setup
        board = Scoreboard(setup.keep_seen, setup.baselines.get(Role.BUY_AGAIN))

        # Operators, one at a time.
        tuned = yield from self._tune_operators(space, board)
        roles: dict[str, Policy] = {Role.NONE: NONE}
        if tuned:
            roles[Role.VIEWS] = roles[Role.OPERATOR] = board.best(tuned.values())
        if papers := [policy for policy in tuned.values() if policy.parts[0].traits.in_paper]:
            roles[Role.PAPER] = board.best(papers)

        # The number of views, for the report's curve: more always help a little, at a cost.
        part = roles.get(Role.PAPER, roles.get(Role.OPERATOR, NONE)).parts[0]
        if "m" in dict(part.settings) and not self.first_cut:
            curve = [Policy((part.with_settings(m=m),)) for m in space.m]
            yield from board.rank("m", curve, SEARCH_SHARE)

        # Blends, and the plain policies that they have to beat.
        settings = operators.furthest_settings(board) | tuned
        parts = self._affordable(space, settings)
        fitted = yield from blend_plan.tune_blends(parts, bool(board[NONE].score("mrr")))
        roles |= yield from _rivals(board, fitted, setup.baselines | blend_plan.kinds_alone(parts))
        choice, shipped = yield from self._choose(board, roles, fitted)
        if choice.chosen.role == Role.OPERATOR:
            choice = yield from _with_fewer_views(board, choice, space.m)
            roles[choice.chosen.role] = choice.chosen.policy

        # What times and kinds add. Then the choice is made again, among all.
        richer = self.space.only(blend_plan.uses_context)
        if richer.parts():
            timed = yield from self._tune_operators(richer, board)
            best = [choice.winner.policy, roles.get(Role.EVIDENCE, choice.winner.policy)]
            added = yield from blend_plan.tune_context(best, self._affordable(richer, timed))
            views: dict[str, Policy] = (
                {Role.TIME_VIEWS: board.best(timed.values())} if timed else {}
            )
            roles |= yield from _rivals(board, added, views)
            tuned, fitted = tuned | timed, fitted | added
            choice, shipped = yield from self._choose(board, roles, fitted)
            roles[Role.WITHOUT_TIMES] = choice.chosen_without(CONTEXT).policy

        scores, nightly_role = dict[str, float](), None
        if setup.protocol.is_replay:
            shipped |= yield from _with_retire(board, choice, shipped, setup.retire)
            scores = yield from _nightly_scores(board, choice)
            nightly_role = _nightly_role(choice, scores)

        rows, flipped = {}, {roles[role] for role in fitted if roles[role] != fitted[role]}
        wanted = {Role.CHOSEN: choice.chosen.policy} | roles | (tuned if self.per_operator else {})
        for role, policy in wanted.items():
            # A baseline's own row stays plain, even if it is chosen.
            final = policy if role in BASELINES else shipped.get(policy, policy)
            rows[role] = Row(final, board.keeps_seen(policy), policy, policy in flipped)
        return SearchResult(board, choice, rows, scores, nightly_role, setup.tries_both_rules)

    def _tune_operators(self, space: Space, board: Scoreboard) -> Rounds[dict[str, Policy]]:
        rungs = operators.rungs(self.requests, self.setup.basket_size, self.first_cut)
        return operators.tune_operators(
            space, board, self.requests, rungs, self.seed, self.per_operator
        )

    def _affordable(self, space: Space, settings: dict[str, Policy]) -> list[Part]:
        offered = filter(self.setup.can_matter, space.blend_parts(settings))
        return blend_plan.affordable([*offered], self.requests)

    def _choose(
        self, board: Scoreboard, roles: dict[str, Policy], fitted: blend_plan.Blends
    ) -> Rounds[tuple[Choice, dict[Policy, Policy]]]:
        """Rank the finalists on the held-back half. Under replay the same round refits the
        `fitted` blends on all of validation, and gives those by the policy that was searched."""
        blends = [fitted[role] for role in blend_plan.SLOWEST_FIRST if role in fitted]
        blends = [one for one in blends if one.parts[1:] and one in roles.values()]  # none flipped
        blends = _worth_refitting(board, blends) if self.setup.protocol.is_replay else []
        policies = {role: roles[role] for role in FINALIST_ROLES if role in roles}
        refits = [Trial(policy, 0, 1, True, board.keeps_seen(policy)) for policy in blends]
        checks = {
            p: Trial(p, SEARCH_SHARE, 1.0, False, board.keeps_seen(p)) for p in policies.values()
        }
        outcomes = yield from _run(_HELD_BACK, [*refits, *checks.values()])

        has_evidence = any(part.is_evidence for part in self.space.parts())
        finalists: dict[str, Finalist] = {}
        for role, policy in policies.items():
            can_win = has_evidence or role not in BASELINES  # a space of views ends in views
            held_back = _values(outcomes[checks[policy]])
            finalists[role] = Finalist(role, policy, board[policy].values, held_back, can_win)
        users = np.array(outcomes[checks[NONE]]["users"])
        refitted = {trial.policy: Policy.parse(outcomes[trial]["policy"]) for trial in refits}
        # If a refit turns against the model, the weights that were confirmed stay.
        kept = {
            p: new for p, new in refitted.items() if blend_plan.with_model_in_favour(new) == new
        }
        return Choice(finalists, users, self.setup.protocol), kept


def _rivals(
    board: Scoreboard, fitted: blend_plan.Blends, others: dict[str, Policy]
) -> Rounds[dict[str, Policy]]:
    """By role, the blends as they could be shipped and the `others`, all ranked."""
    rivals = {role: blend_plan.with_model_in_favour(one) for role, one in fitted.items()} | others
    yield from board.rank("blends", rivals.values(), SEARCH_SHARE)
    board.check_succeeded(rivals.values())
    return rivals


def _with_fewer_views(board: Scoreboard, choice: Choice, counts: list[int]) -> Rounds[Choice]:
    """The choice again, with the chosen operator on the fewest views that would win it."""
    (part,) = choice.chosen.policy.parts
    most = int(dict(part.settings).get("m", 0))
    cheaper = [Policy((part.with_settings(m=m),)) for m in sorted(counts) if m < most]
    yield from board.rank("m", cheaper, SEARCH_SHARE)
    working = [policy for policy in cheaper if not board[policy].error]
    trials = [Trial(p, SEARCH_SHARE, 1.0, False, board.keeps_seen(p)) for p in working]
    for trial, outcome in zip(trials, (yield Round(_HELD_BACK, trials)), strict=True):
        if "error" in outcome:
            continue
        halves = board[trial.policy].values, _values(outcome)
        rivalry = choice.including(Finalist(Role.FEWER_VIEWS, trial.policy, *halves))
        if rivalry.chosen.role == Role.FEWER_VIEWS:
            return rivalry
    return choice


def _worth_refitting(board: Scoreboard, blends: list[Policy]) -> list[Policy]:
    """Those of the frozen model are compared with each other, so all or none of them are."""
    frozen = [policy for policy in blends if not policy.reads_log]
    if board[board.best(frozen)].score() < _HOPELESS * board[board.best(blends)].score():
        return [policy for policy in blends if policy.reads_log]
    return blends


def _with_retire(
    board: Scoreboard, choice: Choice, shipped: dict[Policy, Policy], retire: Part
) -> Rounds[dict[Policy, Policy]]:
    """Each finalist as in `shipped` plus `retire`, unless that costs the chosen one accuracy.

    No gain is asked for. Validation holds only active users, so it barely shows what retiring is
    for: the lists of users who have been away, which would be full of items that are gone.
    """

    def has_room(policy: Policy) -> bool:
        names = [part.name for part in policy.parts]
        return (
            bool(policy.evidence) and retire.name not in names and len(names) < limits.POLICY_PARTS
        )

    chosen = choice.chosen
    if chosen.role == Role.BESTSELLERS or not has_room(chosen.policy):
        return {}
    policy = Policy((*chosen.policy.parts, retire))
    trial = Trial(policy, SEARCH_SHARE, 1.0, False, board.keeps_seen(chosen.policy))
    outcomes = yield from _run(_HELD_BACK, [trial])
    if _values(outcomes[trial]).mean() < chosen.held_back.mean() * (1 - TOLERANCE):
        return {}
    finals = {one.policy: shipped.get(one.policy, one.policy) for one in choice.finalists.values()}
    return {p: Policy((*final.parts, retire)) for p, final in finals.items() if has_room(final)}


def _nightly_scores(board: Scoreboard, choice: Choice) -> Rounds[dict[str, float]]:
    """Each finalist's N@10 with histories as of the latest refresh. A policy that leans on the
    user's latest events can be the worst one without them."""
    if choice.chosen.role == Role.NONE:
        return {}
    contenders = [one for one in choice.contenders if "times" not in one.policy.context]
    shipped, scores = choice.chosen_without({"times"}), dict[str, float]()

    def rank(finalists: list[Finalist]) -> Rounds[None]:
        trials = {
            one.role: Trial(
                one.policy, SEARCH_SHARE, 1.0, False, board.keeps_seen(one.policy), True
            )
            for one in finalists
        }
        outcomes = yield from _run("nightly lists", [*trials.values()])
        scores.update({role: float(_values(outcomes[one]).mean()) for role, one in trials.items()})

    # Staler histories do not help, so the frozen model's rows are ranked only if they could win.
    yield from rank([one for one in contenders if one.policy.reads_log or one is shipped])
    enough = max(scores.values()) * _HOPELESS
    yield from rank(
        [x for x in contenders if x.role not in scores and x.held_back.mean() >= enough]
    )
    return {one.role: scores[one.role] for one in contenders if one.role in scores}


def _nightly_role(choice: Choice, scores: dict[str, float]) -> str:
    """The chosen one if it is about as good as the best for nightly lists, or the simplest."""
    if not scores:
        return Role.NONE
    enough = max(scores.values()) * (1 - TOLERANCE)
    if scores[own := choice.chosen_without({"times"}).role] >= enough:
        return Role.CHOSEN if own == choice.chosen.role else own
    return next(role for role, score in scores.items() if score >= enough)


def _run(stage: str, trials: list[Trial]) -> Rounds[dict[Trial, Outcome]]:
    """One round, in which every trial has to succeed."""
    trials = list(dict.fromkeys(trials))
    outcomes = dict(zip(trials, (yield Round(stage, trials)), strict=True))
    for trial, outcome in outcomes.items():
        if "error" in outcome:
            raise no_decision(trial.policy, outcome["error"])
    return outcomes


def _values(outcome: Outcome) -> np.ndarray:
    """Each request's N@10."""
    sizes = np.array(outcome["sizes"]) if "sizes" in outcome else None
    return per_request(np.array(outcome["ranks"]), MAIN_METRIC, sizes)
