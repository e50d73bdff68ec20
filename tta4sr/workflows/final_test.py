"""The end of a sweep: ranks the search's rows on the test split, and builds metrics.json."""

import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.durations import NEVER, duration_of, format_duration
from tta4sr.data.dataset import Dataset
from tta4sr.data.schedule import Schedule, pace
from tta4sr.evaluation.evaluation import Evaluation, Inputs, Key, Pass, Results
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.ingest.dates import format_date
from tta4sr.policy.text import NONE, Policy
from tta4sr.report.breakdown import breakdown, over_time, too_new_targets
from tta4sr.report.caveats import Note, describe_counts, describe_coverage
from tta4sr.report.roles import Role
from tta4sr.report.run_folder import SweepMetrics, describe
from tta4sr.report.verdict import FasterRefresh, NightlyLists, Retraining, Verdict
from tta4sr.search.plan import Row, SearchResult
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.resuming import check_unchanged
from tta4sr.workflows.shipping import Shipment

# The test also tries other intervals between refreshes: all the slower ones, and one faster.
_SLOWER = "1h", "1d", "7d", "28d", "never"
_FASTER = "10m", "1h", "3h", "6h", "12h", "1d"
_MOST_SPEED_UP = 24
_MOST_MOMENTS = 1000  # that have a request in the test period
_MOST_TABLE_ROWS = 2**25  # those moments times the items
_NIGHTLY, _MODELS_NIGHTLY = Role.NIGHTLY.value, f"{Role.NIGHTLY} of the model"  # names of passes


@dataclass(frozen=True)
class FinalTest:
    """Says which passes to rank. Their `results` are computed once, when first asked for."""

    run: RankingRun
    search: SearchResult
    inputs: Inputs
    retrained: ModelCard | None
    seeds: tuple[int, ...]
    similarity: bool
    staging: storage.Staging

    def after_veto(self) -> Self:
        """This test, or else one with the model in the place of whatever this one finds worse.

        It never picks another finalist, whose figure would then be the best of several tries. The
        counts, the retrained model's rows and the charts depend on the choice, so it ranks again.
        """
        rows, nightly_role = dict(self.search.rows), self.search.nightly_role
        gain = self.results.gain
        if is_rejected := gain(self.chosen.policy, NONE).high < 0:
            rows |= {Role.REJECTED: self.chosen, Role.CHOSEN: rows[Role.NONE]}
        if (own := rows.get(Role.WITHOUT_TIMES)) and (
            is_rejected or gain(own.policy, NONE).high < 0
        ):
            rows[Role.WITHOUT_TIMES] = rows[Role.NONE]
        if nightly_role and (is_rejected or gain(_NIGHTLY, _MODELS_NIGHTLY).high < 0):
            nightly_role = Role.NONE
        if (rows, nightly_role) == (self.search.rows, self.search.nightly_role):
            return self
        return replace(self, search=replace(self.search, rows=rows, nightly_role=nightly_role))

    @cached_property
    def results(self) -> Results:
        if self.retrained and (parts := [one for one in self.chosen.policy.parts if one.scope]):
            own = replace(self.run, card=self.retrained)
            own.with_tables(self.inputs, parts, self.seeds[0], self.staging.work)
        results = self.run.rank(self.evaluation, self.staging)
        check_unchanged([self.retrained] if self.retrained else [], self.staging.work)
        if schedule := self.inputs.schedule:
            too_new = too_new_targets(self.run.data, schedule)
            results.counts["too_new_targets"] = too_new
        return results

    @cached_property
    def evaluation(self) -> Evaluation:
        """A pass for each distinct policy, `none` first, and then the named ones."""
        rows, keep_seen = self.search.rows, self.chosen.keep_seen
        inputs = replace(self.inputs, rules=replace(self.inputs.rules, keep_seen=keep_seen))
        keeps_seen = {row.policy: row.keep_seen for row in reversed(rows.values())}
        views = (rows[role].policy for role in (Role.OPERATOR, Role.VIEWS) if role in rows)
        further = (
            *self.nightly_passes,
            *self.retrained_passes.values(),
            *self.refresh_passes.values(),
        )
        detailed = {NONE, self.explained, *views}
        passes = [
            Pass(policy, keeps_seen[policy], is_detailed=policy in detailed)
            for policy in dict.fromkeys([NONE, *(row.policy for row in rows.values())])
        ]
        passes += [one for one in further if one.name]
        return Evaluation(inputs, "test", passes, self.seeds, self.similarity)

    @property
    def chosen(self) -> Row:
        return self.search.rows[Role.CHOSEN]

    @property
    def explained(self) -> Policy:
        """If nothing is shipped, the report still shows who would have gained from the best try."""
        roles = Role.CHOSEN, Role.REJECTED, self.search.choice.winner.role, Role.VIEWS
        tries = (self.search.rows[role].policy for role in roles if role in self.search.rows)
        return next((policy for policy in tries if policy != NONE), NONE)

    @property
    def nightly_passes(self) -> list[Pass]:
        """The nightly lists, and those of the model alone to compare them with."""
        if not (own := self.search.nightly):
            return []
        plain = self.search.rows[Role.NONE]
        return [
            Pass(own.policy, own.keep_seen, _NIGHTLY, is_nightly=True),
            Pass(NONE, plain.keep_seen, _MODELS_NIGHTLY, is_nightly=True, is_published=False),
        ]

    @property
    def retrained_on(self) -> str:
        until = self.retrained.manifest["trained_on"]["until"] if self.retrained else None
        return "an unknown date" if until is None else format_date(until)[:10]

    @property
    def retrained_passes(self) -> dict[str, Pass]:
        """By role: the retrained model alone, under `none`'s rule, and under the chosen policy."""
        if not self.retrained:
            return {}
        name, plain, chosen = (
            f"retrained on {self.retrained_on}",
            self.search.rows[Role.NONE],
            self.chosen,
        )
        passes: dict[str, Pass] = {
            Role.RETRAINED: Pass(NONE, plain.keep_seen, name, model=self.retrained.location)
        }
        if chosen.policy != NONE:
            name, has_model = f"chosen policy, {name}", chosen.policy.uses_model
            own = Pass(
                chosen.policy,
                chosen.keep_seen,
                name,
                model=self.retrained.location if has_model else None,
            )
            passes[Role.RETRAINED_WITH_POLICY] = own
        return passes

    @cached_property
    def refresh_passes(self) -> dict[str, Pass]:
        """By interval, shortest first: the chosen policy with its evidence refreshed so often."""
        own, policy = self.inputs.schedule, self.chosen.policy
        if not (own and policy.reads_log):
            return {}
        shortest = 0 if policy.evidence else min(own.every, own.pace)  # a copy keeps its pace
        others = [one for one in other_schedules(self.run.data, own) if one.every >= shortest]
        usual = Pass(self.chosen.policy, self.chosen.keep_seen)
        passes = {
            one.every: replace(
                usual, name=format_duration(one.every), schedule=one, is_published=False
            )
            for one in others
        } | {own.every: usual}
        return {format_duration(every): passes[every] for every in sorted(passes)}


def other_schedules(data: Dataset, own: Schedule) -> list[Schedule]:
    """Those that the test compares with the sweep's own."""
    times, span = data.locate("test").times, data.period["last"] - own.start
    most = min(_MOST_MOMENTS, max(_MOST_TABLE_ROWS // data.manifest["items"], 2))

    def affordable(texts: Iterable[str], shortest: float, longest: float) -> list[Schedule]:
        wanted = (every for every in map(duration_of, texts) if shortest <= every <= longest)
        # An interval longer than the held-out periods is the same as never.
        distinct = (every for every in wanted if every < span or every == NEVER)
        schedules = (Schedule.every_so_often(data, every) for every in distinct)
        return [one for one in schedules if len(np.unique(one.moments(times))) <= most]

    finest = max(data.grain.step, min(own.every, pace(data)) / _MOST_SPEED_UP)
    faster = affordable(_FASTER, finest, own.every - 1)[:1]
    return faster + affordable(_SLOWER, max(finest, min(own.every + 1, pace(data))), NEVER)


def sweep_metrics(
    test: FinalTest, notes: list[Note], shipment: Shipment, max_users: int | None, started: float
) -> SweepMetrics:
    """All of a sweep's metrics.json. `notes` are those from before the search."""
    from tta4sr.report.templates import summarize  # Jinja and Matplotlib are slow to import

    data, results, search, chosen = test.run.data, test.results, test.search, test.chosen.policy
    has_tried_seen = test.chosen.keep_seen or search.tried_both_rules
    notes = [*describe_counts(results.counts, data, "test", has_tried_seen), *notes]
    notes += [Note(describe_coverage(results.counts, data)), *_failures(search)]
    shared = describe(test.evaluation, data, test.run.card, results, notes)
    verdict = _verdict(test, shared["replay"]["refresh_every"] if "replay" in shared else None)
    summary = summarize(verdict, notes, shipment.files, shipment.commands)
    answers = [f"Does TTA help this model? {summary['tta']}"]
    answers += [f"Keep it current? {summary['current']}"] if "current" in summary else []
    answers += [f"Nightly lists: {summary['nightly']}"] if "nightly" in summary else []
    metrics: SweepMetrics = {
        **shared,
        "policies": [row | _sweep_fields(row, test, shipment) for row in shared["policies"]],
        "decision": "keep" if chosen == NONE else "ship",
        "chosen": str(chosen),
        "validation": _validation(search),
        "breakdown": verdict.breakdown,
        "summary": summary,
        "verdict": [
            summary["headline"],
            summary["gain"],
            *summary["warnings"],
            *answers,
            *summary["findings"],
        ],
        "request_seconds": {"chosen": results.latencies[chosen], "none": results.latencies[NONE]},
        "max_users": max_users,
        "started": started,
        "wall_seconds": time.time() - started,
    }
    if "replay" in shared:
        lines: dict[str, Key] = {"frozen": NONE, "chosen": chosen}
        if test.retrained:
            lines["retrained"] = test.retrained_passes[Role.RETRAINED].key
        metrics["over_time"] = over_time(results, lines)
        metrics["by_refresh"] = [
            {"refresh_every": text, MAIN_METRIC: float(results.values(one.key).mean())}
            for text, one in test.refresh_passes.items()
        ]
    return metrics


def _verdict(test: FinalTest, refresh_every: str | None) -> Verdict:
    search, results, nightly, retraining = test.search, test.results, None, None
    if search.nightly_role:
        role = Role.CHOSEN if search.nightly == test.chosen else search.nightly_role
        nightly = NightlyLists(role, results.gain(_NIGHTLY, _MODELS_NIGHTLY))
    if keys := [one.key for one in test.retrained_passes.values()]:
        alone, gain = results.values(keys[0]).mean(), results.gain(keys[-1], test.chosen.policy)
        rivalry = (row := search.rows.get(Role.KEPT_CURRENT)) and results.gain(row.policy, keys[0])
        retraining = Retraining(test.retrained_on, float(alone), gain, rivalry)
    faster = None
    if (fastest := next(iter(test.refresh_passes.values()), None)) and fastest.name:
        faster = FasterRefresh(fastest.name, results.gain(fastest.key, test.chosen.policy))
    return Verdict(
        search.choice,
        results,
        {role: row.policy for role, row in search.rows.items()},
        [role for role, row in search.rows.items() if row.is_model_flipped],
        test.run.data.manifest,
        test.evaluation.inputs.rules,
        refresh_every,
        breakdown(results, test.explained, test.run.candidates, test.run.data),
        nightly,
        retraining,
        faster,
        bool(test.run.card.interface),
    )


def _sweep_fields(row: dict[str, Any], test: FinalTest, shipment: Shipment) -> dict[str, Any]:
    """What a sweep's row has beyond an evaluation's."""
    name, rows = row["policy"], test.search.rows
    if name == _NIGHTLY:
        return {"roles": [Role.NIGHTLY], "stored": shipment.folders.get(row["runs_policy"])}
    if roles := [role for role, one in test.retrained_passes.items() if one.name == name]:
        return {"roles": roles, "stored": None}
    roles = [role for role, one in rows.items() if str(one.policy) == name]
    searched = str(rows[roles[0]].searched)
    return {"roles": roles, "searched_policy": searched, "stored": shipment.folders.get(name)}


def _failures(search: SearchResult) -> list[Note]:
    failed: dict[str, list[Policy]] = {}
    for policy, result in search.board.items():
        if result.error:
            failed.setdefault(result.error, []).append(policy)
    return [
        Note(f"{len(policies)} trial(s) failed, such as {policies[0]}: {error}", is_warning=True)
        for error, policies in failed.items()
    ]


def _validation(search: SearchResult) -> dict[str, Any]:
    choice, board = search.choice, search.board
    trials = [
        {"policy": str(policy), "stage": result.stage, "status": result.status}
        | {"keep_seen": board.keeps_seen(policy)}
        | {"users": result.requests, "error": result.error, "seconds": result.seconds}
        | {MAIN_METRIC: result.score(), "hit_at_10": result.score("hit_at_10")}
        for policy, result in board.items()
    ]
    finalists = [
        {"role": role, "policy": str(one.policy), "can_win": one.can_win}
        | {MAIN_METRIC: choice.score(one), "held_back_gain": asdict(choice.gain(one))}
        | {f"nightly_{MAIN_METRIC}": search.nightly_scores.get(role)}
        for role, one in choice.finalists.items()
    ]
    return {
        "winner": str(choice.winner.policy),
        "search_users": board[NONE].requests,
        "held_back_users": len(choice.winner.held_back),
        "held_back_users_needed": choice.requests_needed,
        "held_back_gain": asdict(choice.gain(choice.winner)),
        "finalists": finalists,
        "trials": trials,
    }
