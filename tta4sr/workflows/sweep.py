"""`sweep`: searches on validation, judges the winner, tests once, and publishes the verdict."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tta4sr import storage
from tta4sr.analysis.breakdown import breakdown
from tta4sr.analysis.caveats import check_pairing, describe_coverage
from tta4sr.analysis.exports import export_results
from tta4sr.analysis.metrics import MAIN_METRIC
from tta4sr.analysis.run_folder import REPORT, SWEEP, describe
from tta4sr.analysis.verdict import Verdict
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError
from tta4sr.execution.executor import Executor
from tta4sr.hashing import draws
from tta4sr.jobs.evaluation import Evaluation, Inputs, Sample
from tta4sr.policy.rules import HistoryRules, NamedRules
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import NONE, Policy
from tta4sr.search.plan import Search
from tta4sr.search.queue import TrialQueue
from tta4sr.search.space import Space
from tta4sr.search.trials import SEARCH_SHARE, SweepJob
from tta4sr.tracking.runs import record_run
from tta4sr.workflows import console
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.models import open_model
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.recording import report_tracking
from tta4sr.workflows.results_table import show_results
from tta4sr.workflows.rule_files import RuleChanges

_FEWEST_USERS = 10  # in each half of the validation users


def run_sweep(
    dataset: str,
    model: str,
    out: str,
    space: str,
    seeds: int,
    executor: Executor,
    per_operator: bool = False,
    max_users: int | None = None,
    seed: int = 0,
    rules: RuleChanges | None = None,
    similarity: bool = False,
    batch_size: int | None = None,
) -> dict[str, Any]:
    out = storage.resolve_output(out)
    storage.check_destination(out, SWEEP)
    searched = Space.read(space)
    data, card = open_dataset(dataset), open_model(model)
    notes = check_pairing(data, card, ["validation", "test"])
    judged = rules.applied_to(NamedRules(), card) if rules else NamedRules()
    sample = Sample.of(data, max_users, seed)
    search = Search(searched, _validation_users(data, sample, seed), seed, per_operator)
    inputs = Inputs(data.location, card.location, judged, None, batch_size, sample)
    ranking = RankingRun(executor, data, card)
    options = searched.model_dump(), per_operator, seeds, seed, similarity

    with (
        storage.publishing(
            out, SWEEP, ranking.resume_key(inputs, search.parts, options)
        ) as staging,
        executor.connected(storage.join(staging.folder, "logs")),
    ):
        if staging.resumed:
            console.say("Resuming: finished trials are not run again.")
        inputs = ranking.with_index(inputs, search.parts, staging.work)
        with console.status() as show:
            queue = TrialQueue(
                search.rounds(),
                SweepJob(inputs, seed, storage.join(staging.work, "trials")),
                lambda done, planned: show(f"Trials on {search.stage}: {done} of {planned}"),
            )
            executor.run_trials(queue, staging.work)
        verdict = Verdict.judge(search.winner, search.held_back, search.roles.get("evidence"))

        # The choice is made. Only now are the test targets ranked.
        roles = {"chosen": verdict.chosen} | search.roles | (search.tuned if per_operator else {})
        explained = search.roles.get("views", NONE) if search.winner == NONE else search.winner
        policies = tuple(dict.fromkeys([NONE, *roles.values()]))
        detailed = tuple(dict.fromkeys([NONE, explained, roles.get("views", NONE)]))
        every_seed = tuple(range(seed, seed + seeds))
        final = Evaluation(inputs, "test", policies, every_seed, similarity, detailed=detailed)
        results = ranking.rank(final, staging)
        notes += [describe_coverage(results.counts, data), *_failures(search)]
        manifest = describe(final, data, card, results, notes)
        for policy, row in zip(policies, manifest["policies"], strict=True):
            row["roles"] = [role for role, holder in roles.items() if holder == policy]
        manifest |= {
            "max_users": max_users,
            "chosen": str(verdict.chosen),
            "verdict": verdict.sentences(results, search.roles),
            "validation": _validation(search, verdict),
            "breakdown": breakdown(results, explained, card.catalogue, data),
        }
        histories = HistoryRules.of(data.manifest["options"])
        stored = StoredPolicy(verdict.chosen, seed, judged, histories, card.fingerprint)
        if verdict.chosen.evidence:
            stored = replace(stored, index_file=inputs.index_file)
        _write(staging.folder, manifest, stored)

    show_results(manifest)
    console.say("\n" + "\n".join(manifest["verdict"]))
    console.say(f"\nChosen: {verdict.chosen}\nPolicy: {storage.join(out, 'policy.json')}")
    verb = "download and open" if storage.is_s3(out) else "open"
    console.say(f"Report: {verb} {storage.join(out, REPORT)} in a browser")
    report_tracking(record_run(out), out)
    return storage.read_manifest(out, SWEEP)


def _validation_users(data: Dataset, sample: Sample | None, seed: int) -> int:
    users = data.validation_users()
    drawn = draws(users, "search", seed)[sample.holds(users) if sample else slice(None)]
    searched = int(np.count_nonzero(drawn < SEARCH_SHARE))
    if min(searched, len(drawn) - searched) < _FEWEST_USERS:
        raise InputError(
            f"{len(drawn)} validation users are too few to search on one half and check on the "
            "other; give the sweep more users"
        )
    return len(drawn)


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
        | {"users": len(found.ranks), "error": found.error, "seconds": found.seconds}
        | {MAIN_METRIC: found.score(), "hit_at_10": found.score("hit_at_10")}
        for policy, found in search.records.items()
    ]
    return {
        "winner": str(verdict.winner),
        "search_users": len(search.records[NONE].ranks),
        "held_back_users": verdict.users,
        "held_back_gain": asdict(verdict.gain),
        "trials": trials,
    }


def _write(folder: str, manifest: dict[str, Any], stored: StoredPolicy) -> None:
    from tta4sr.analysis.report import render

    stored.write(folder)
    export_results(folder, manifest["policies"])
    storage.write_bytes(storage.join(folder, REPORT), render(manifest).encode())
    storage.write_manifest(folder, SWEEP, manifest)
