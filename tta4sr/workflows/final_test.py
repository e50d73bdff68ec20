"""The end of a sweep: judges the winner, tests the finalists once, and stores the choice."""

from dataclasses import asdict, replace
from typing import Any

from tta4sr import storage
from tta4sr.analysis.breakdown import breakdown, over_time
from tta4sr.analysis.caveats import describe_coverage
from tta4sr.analysis.metrics import MAIN_METRIC
from tta4sr.analysis.results import Key
from tta4sr.analysis.run_folder import describe, replay_terms
from tta4sr.analysis.verdict import Verdict
from tta4sr.backbones.card import ModelCard
from tta4sr.data.schedule import Schedule
from tta4sr.durations import duration_of, format_duration
from tta4sr.ingest.dates import format_date
from tta4sr.jobs.evaluation import Evaluation, Inputs, Pass
from tta4sr.policy.rules import HistoryRules
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import NONE, Policy
from tta4sr.search.plan import Search
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.resuming import check_unchanged

_INTERVALS = "1h", "1d", "7d", "28d", "never"  # for the chart of how often to refresh
_MOST_MOMENTS = 500  # in the test period, for a point of that chart


class FinalTest:
    def __init__(
        self, run: RankingRun, search: Search, inputs: Inputs, retrained: ModelCard | None
    ) -> None:
        self.run, self.search, self.retrained = run, search, retrained
        evidence = search.roles.get("evidence")
        self.searched = Verdict.judge(search.winner, search.held_back, evidence, search.grouping)
        winner = search.refitted.get(search.winner, search.winner)
        self.verdict = replace(self.searched, winner=winner)
        self.chosen = self.verdict.chosen
        self.roles = {role: search.refitted.get(p, p) for role, p in search.roles.items()}
        rules = replace(inputs.rules, keep_seen=search.keeps_seen(self.chosen))
        self.inputs = replace(inputs, rules=rules)

    def manifest(
        self, seeds: tuple[int, ...], similarity: bool, notes: list[str], staging: storage.Staging
    ) -> dict[str, Any]:
        """Rank the test targets, and return the fields of metrics.json."""
        search, data, inputs, winner = self.search, self.run.data, self.inputs, self.verdict.winner
        roles = {"chosen": self.chosen} | self.roles | (search.tuned if search.per_operator else {})
        policies = tuple(dict.fromkeys([NONE, *roles.values()]))
        views = self.roles.get("views", NONE)
        explained = views if winner == NONE else winner
        retrained, intervals = self._retrained_passes(), self._interval_passes()
        asked = Evaluation(
            inputs,
            "test",
            policies,
            seeds,
            similarity,
            detailed=tuple(dict.fromkeys([NONE, explained, views])),
            other_rule=tuple(p for p in policies if search.keeps_seen(p) != inputs.rules.keep_seen),
            further=(*retrained.values(), *(one for one in intervals.values() if one.name)),
            retrained=replace(inputs, model=self.retrained.location) if self.retrained else None,
        )
        results = self.run.rank(asked, staging)
        check_unchanged([self.retrained] if self.retrained else [], staging.work)

        notes = [*notes, describe_coverage(results.counts, data), *_failures(search)]
        manifest = describe(asked, data, self.run.card, results, notes)
        holders = {role: str(p) for role, p in roles.items()}
        holders |= {role: str(one.key) for role, one in retrained.items()}
        for row in manifest["policies"]:
            row["roles"] = [role for role, holder in holders.items() if holder == row["policy"]]
        manifest |= {
            "decision": "keep" if self.chosen == NONE else "ship",
            "chosen": str(self.chosen),
            "verdict": self.verdict.sentences(results, self.roles),
            "validation": _validation(search, self.searched),
            "breakdown": breakdown(results, explained, self.run.candidates, data),
        }
        lines: dict[str, Key] = {"frozen": NONE, "chosen": self.chosen}
        if keys := [one.key for one in retrained.values()]:
            lines["retrained"] = keys[0]
            manifest["verdict"].insert(
                1, self.verdict.on_retraining(results, keys[0], keys[-1], self._date)
            )
        if inputs.schedule:
            manifest["over_time"] = over_time(results, lines)
            manifest["by_refresh"] = [
                {"refresh_every": text, MAIN_METRIC: float(results.values(one.key).mean())}
                for text, one in intervals.items()
            ]
        return manifest

    def stored(self, work: str) -> StoredPolicy:
        data, inputs, chosen = self.run.data, self.inputs, self.chosen
        histories = HistoryRules.of(data.manifest["options"])
        stored = StoredPolicy(
            chosen, self.search.seed, inputs.rules, histories, self.run.card.fingerprint
        )
        if inputs.schedule:
            stored = replace(stored, replay=replay_terms(inputs.schedule, data, [chosen]))
        if not chosen.evidence:
            return stored
        if not inputs.schedule:
            return replace(stored, index_file=inputs.index_file, evidence_until=data.training_end())
        file = self.run.build_index(
            chosen.sources, storage.join(work, storage.digest(str(chosen))), work
        )
        check_unchanged([data, self.run.card], work)
        return replace(stored, index_file=file, evidence_until=data.manifest["cutoffs"]["test"])

    @property
    def _date(self) -> str:
        until = self.retrained.manifest["trained_on"].get("until") if self.retrained else None
        return "an unknown date" if until is None else format_date(until)[:10]

    def _retrained_passes(self) -> dict[str, Pass]:
        """By role: the retrained model alone, under `none`'s rule, and under the chosen policy."""
        if not self.retrained:
            return {}
        name, keeps_seen = f"retrained on {self._date}", self.search.keeps_seen
        passes = {"retrained": Pass(NONE, keeps_seen(NONE), name, is_retrained=True)}
        if self.chosen != NONE:
            name, rule = f"chosen policy, {name}", keeps_seen(self.chosen)
            passes["retrained with policy"] = Pass(
                self.chosen, rule, name, is_retrained=bool(self.chosen.views)
            )
        return passes

    def _interval_passes(self) -> dict[str, Pass]:
        """By interval, shortest first: the chosen policy with its evidence refreshed so often."""
        data, own = self.run.data, self.inputs.schedule
        if not (own and self.chosen.evidence):
            return {}
        last, cutoffs = data.manifest["period"]["last"], data.manifest["cutoffs"]
        passes = {own.every: Pass(self.chosen, self.inputs.rules.keep_seen)}
        for text in _INTERVALS:
            every = duration_of(text)
            is_affordable = (last - cutoffs["test"]) // every <= _MOST_MOMENTS
            differs_from_never = text == "never" or every < last - own.start
            if is_affordable and differs_from_never and every not in passes:
                schedule = Schedule.every_so_often(data, every)
                passes[every] = replace(
                    passes[own.every], name=text, schedule=schedule, is_published=False
                )
        return {format_duration(every): passes[every] for every in sorted(passes)}


def _failures(search: Search) -> list[str]:
    failed: dict[str, list[Policy]] = {}
    for policy, found in search.records.items():
        if found.error:
            failed.setdefault(found.error, []).append(policy)
    return [
        f"Warning: {len(policies)} trial(s) failed, such as {policies[0]}: {error}"
        for error, policies in failed.items()
    ]


def _validation(search: Search, verdict: Verdict) -> dict[str, Any]:
    trials = [
        {"policy": str(policy), "stage": found.stage, "status": found.status}
        | {"keep_seen": search.keep_seen or found.prefers_seen}
        | {"users": found.requests, "error": found.error, "seconds": found.seconds}
        | {MAIN_METRIC: found.score(), "hit_at_10": found.score("hit_at_10")}
        for policy, found in search.records.items()
    ]
    return {
        "winner": str(verdict.winner),
        "search_users": search.records[NONE].requests,
        "held_back_users": verdict.users,
        "held_back_gain": asdict(verdict.gain),
        "trials": trials,
    }
