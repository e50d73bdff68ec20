"""The end of a sweep: tests the finalists once, and gives the fields of metrics.json."""

from dataclasses import asdict, replace
from typing import Any

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.durations import duration_of, format_duration
from tta4sr.data.schedule import Schedule
from tta4sr.evaluation.evaluation import Evaluation, Inputs, Pass
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.evaluation.results import Key, Results
from tta4sr.ingest.dates import format_date
from tta4sr.policy.text import NONE, Policy
from tta4sr.report import verdict
from tta4sr.report.breakdown import breakdown, over_time
from tta4sr.report.caveats import as_warning, describe_coverage
from tta4sr.report.conditions import judged_under, needs_replay, too_new_targets, warn_about
from tta4sr.report.findings import Findings
from tta4sr.report.policy_words import policy_in_words
from tta4sr.report.run_folder import NIGHTLY, describe
from tta4sr.search.plan import Row, Search
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.resuming import check_unchanged

_INTERVALS = "1h", "1d", "7d", "28d", "never"  # for the chart of how often to refresh
_MOST_MOMENTS = 500  # in the test period, for a point of that chart


class FinalTest:
    def __init__(
        self, run: RankingRun, search: Search, inputs: Inputs, retrained: ModelCard | None
    ) -> None:
        self.run, self.search, self.retrained, self.rows = run, search, retrained, search.rows
        self.inputs, self.nightly_role = inputs, search.nightly_role
        self._choose(self.rows["chosen"])

    def _choose(self, row: Row) -> None:
        self.rows["chosen"], self.chosen = row, row.policy
        self.inputs = replace(
            self.inputs, rules=replace(self.inputs.rules, keep_seen=row.keep_seen)
        )

    def _rank(
        self, seeds: tuple[int, ...], similarity: bool, staging: storage.Staging
    ) -> tuple[Evaluation, Results]:
        inputs, rows = self.inputs, self.rows
        roles = {role: row.policy for role, row in rows.items()}
        detailed = NONE, self._explained, roles.get("operator", NONE), roles.get("views", NONE)
        groups = self._nightly_passes(), self._retrained_passes(), self._interval_passes()
        further = (one for group in groups for one in group.values())
        keeps_seen = {row.policy: row.keep_seen for row in reversed(rows.values())}
        asked = Evaluation(
            inputs,
            "test",
            tuple(dict.fromkeys([NONE, *roles.values()])),
            seeds,
            similarity,
            detailed=tuple(dict.fromkeys(detailed)),
            other_rule=tuple(p for p, rule in keeps_seen.items() if rule != inputs.rules.keep_seen),
            further=tuple(one for one in further if one.name),
            retrained=replace(inputs, model=self.retrained.location) if self.retrained else None,
        )
        results = self.run.rank(asked, staging)
        check_unchanged([self.retrained] if self.retrained else [], staging.work)
        return asked, results

    @property
    def _explained(self) -> Policy:
        """If nothing is shipped, the report still shows who would have gained from the best try."""
        roles = "chosen", "rejected", self.search.choice.winner.role, "views"
        tries = (self.rows[role].policy for role in roles if role in self.rows)
        return next((policy for policy in tries if policy != NONE), NONE)

    def manifest(
        self, seeds: tuple[int, ...], similarity: bool, notes: list[str], staging: storage.Staging
    ) -> dict[str, Any]:
        """Afterwards `chosen` and `rows` are final. The test can veto the choice, but it never
        picks another finalist, whose figure would then be the best of several tries."""
        search, data, rows = self.search, self.run.data, self.rows
        asked, results = self._rank(seeds, similarity, staging)
        if self._vetoes(results):
            # The counts, the retrained model's rows and the charts all depend on what is chosen.
            asked, results = self._rank(seeds, similarity, staging)
        inputs, roles = self.inputs, {role: row.policy for role, row in rows.items()}
        retrained, intervals = self._retrained_passes(), self._interval_passes()
        if inputs.schedule:
            results.counts["too_new_targets"] = too_new_targets(
                data, inputs.schedule, inputs.sample
            )

        notes = [*notes, describe_coverage(results.counts, data), *_failures(search)]
        tried_both = search.setting.tries_both_rules
        manifest = describe(asked, data, self.run.card, results, notes, tried_both)
        holders = {role: str(policy) for role, policy in roles.items()}
        holders |= {role: str(one.key) for role, one in retrained.items()} | {NIGHTLY: NIGHTLY}
        for row in manifest["policies"]:
            row["roles"] = [role for role, holder in holders.items() if holder == row["policy"]]
            if row["roles"][0] in rows:
                row["searched_policy"] = str(rows[row["roles"][0]].searched)
        manifest |= {
            "decision": "keep" if self.chosen == NONE else "ship",
            "chosen": str(self.chosen),
            "validation": _validation(search),
            "breakdown": breakdown(results, self._explained, self.run.candidates, data),
        }
        keys = [one.key for one in retrained.values()]
        manifest |= self._verdict(Findings(search.choice, results, roles), manifest, keys)
        if inputs.schedule:
            lines: dict[str, Key] = {"frozen": NONE, "chosen": self.chosen}
            manifest["over_time"] = over_time(
                results, lines | ({"retrained": keys[0]} if keys else {})
            )
            manifest["by_refresh"] = [
                {"refresh_every": text, MAIN_METRIC: float(results.values(one.key).mean())}
                for text, one in intervals.items()
            ]
        return manifest

    def _vetoes(self, results: Results) -> bool:
        """Put the model in the place of what the test finds worse, and say whether there is any."""
        if results.gain(self.chosen, NONE).high < 0:
            self.rows["rejected"] = self.rows["chosen"]
            self._choose(self.rows["none"])
        elif not (self.inputs.schedule and results.gain(*self._nightly_passes()).high < 0):
            return False
        self.nightly_role = "none"
        return True

    @property
    def nightly(self) -> Row | None:
        """What `recommend` writes its lists with."""
        return self.rows[self.nightly_role] if self.inputs.schedule else None

    def _nightly_passes(self) -> dict[str, Pass]:
        """By name: the nightly lists, and those of the model alone."""
        if not self.nightly:
            return {}
        rows = {NIGHTLY: self.nightly, f"{NIGHTLY} of the model": self.rows["none"]}
        return {
            name: Pass(
                row.policy, row.keep_seen, name, is_nightly=True, is_published=name == NIGHTLY
            )
            for name, row in rows.items()
        }

    def _verdict(
        self, found: Findings, manifest: dict[str, Any], retrained: list[Key]
    ) -> dict[str, Any]:
        """`summary` has each statement by name, and `verdict` those about the result in order."""
        data, inputs, test = self.run.data, self.inputs, found.test
        role = "none" if self.chosen == NONE else found.choice.chosen.role
        findings = [verdict.reason(found.choice), *found.sentences()]
        if turned := [
            name for name, row in self.rows.items() if row.searched in self.search.turned
        ]:
            findings.append(
                "Tuning gave the model a negative weight, which is never shipped. These rows have "
                f"that weight with its sign turned: {', '.join(turned)}."
            )
        if retrained:
            findings.insert(1, found.on_retraining(retrained[0], retrained[-1], self._date))
        warnings = [*filter(None, map(as_warning, manifest["notes"]))]
        warnings += warn_about(data, manifest["chosen"], manifest["breakdown"])
        summary: dict[str, Any] = {
            "choice": role,
            "headline": verdict.headline(found, needs_replay(data)),
            "needs_replay": needs_replay(data),
            "gain": verdict.gain_in_words(found),
            "warnings": warnings,
            "policy": policy_in_words(self.chosen, role),
            "tta": found.on_tta(),
            "judged": judged_under(data, test.counts, inputs.rules, inputs.schedule),
            "latency": verdict.latency_in_words(test, self.chosen),
            "findings": findings,
        }
        nightly = []
        if passes := self._nightly_passes():
            own = "chosen" if self.nightly == self.rows["chosen"] else self.nightly_role
            summary["nightly"] = verdict.nightly_in_words(test.gain(*passes), own)
            nightly = [f"Nightly lists: {summary['nightly']}"]
        tta = f"Does TTA help this model? {summary['tta']}"
        return {
            "summary": summary,
            "verdict": [summary["headline"], summary["gain"], *warnings, tta, *nightly, *findings],
            "request_seconds": {
                "chosen": test.latencies[self.chosen],
                "none": test.latencies[NONE],
            },
        }

    @property
    def _date(self) -> str:
        until = self.retrained.manifest["trained_on"].get("until") if self.retrained else None
        return "an unknown date" if until is None else format_date(until)[:10]

    def _retrained_passes(self) -> dict[str, Pass]:
        """By role: the retrained model alone, under `none`'s rule, and under the chosen policy."""
        if not self.retrained:
            return {}
        name = f"retrained on {self._date}"
        passes = {"retrained": Pass(NONE, self.rows["none"].keep_seen, name, is_retrained=True)}
        if self.chosen != NONE:
            name, rule = f"chosen policy, {name}", self.inputs.rules.keep_seen
            passes["retrained with policy"] = Pass(
                self.chosen, rule, name, is_retrained=self.chosen.uses_model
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


def _validation(search: Search) -> dict[str, Any]:
    choice = search.choice
    trials = [
        {"policy": str(policy), "stage": found.stage, "status": found.status}
        | {"keep_seen": search.keeps_seen(policy)}
        | {"users": found.requests, "error": found.error, "seconds": found.seconds}
        | {MAIN_METRIC: found.score(), "hit_at_10": found.score("hit_at_10")}
        for policy, found in search.records.items()
    ]
    finalists = [
        {"role": role, "policy": str(one.policy), "can_win": one.can_win}
        | {MAIN_METRIC: choice.score(one), "held_back_gain": asdict(choice.gain(one))}
        | {f"nightly_{MAIN_METRIC}": search.nightly_scores.get(role)}
        for role, one in choice.finalists.items()
    ]
    return {
        "winner": str(choice.winner.policy),
        "search_users": search.records[NONE].requests,
        "held_back_users": len(choice.winner.held_back),
        "held_back_users_needed": choice.requests_needed,
        "held_back_gain": asdict(choice.gain(choice.winner)),
        "finalists": finalists,
        "trials": trials,
    }
