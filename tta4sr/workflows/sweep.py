"""`sweep`: searches on validation, judges the winner, tests once, and publishes the verdict."""

from typing import Any

import numpy as np

from tta4sr import storage
from tta4sr.analysis.caveats import check_pairing
from tta4sr.analysis.exports import export_results
from tta4sr.analysis.run_folder import REPORT, SWEEP
from tta4sr.data.dataset import Dataset
from tta4sr.data.schedule import Schedule, pace, validation_period
from tta4sr.durations import format_duration
from tta4sr.errors import InputError
from tta4sr.execution.executor import Executor
from tta4sr.jobs.evaluation import Inputs, Sample
from tta4sr.policy.rules import NamedRules
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import Policy
from tta4sr.search.plan import Search
from tta4sr.search.queue import TrialQueue
from tta4sr.search.space import Space
from tta4sr.search.trials import SEARCH_SHARE, SweepJob, positions
from tta4sr.tracking.runs import record_run
from tta4sr.workflows import console
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.final_test import FinalTest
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
    refresh_every: str | None = None,
    retrained: str | None = None,
    rules: RuleChanges | None = None,
    similarity: bool = False,
    batch_size: int | None = None,
) -> dict[str, Any]:
    out, rules = storage.resolve_output(out), rules or RuleChanges()
    storage.check_destination(out, SWEEP)
    searched = Space.read(space)
    data, card = open_dataset(dataset), open_model(model)
    schedule, run = Schedule.of(data, refresh_every), RankingRun(executor, data, card)
    notes = check_pairing(data, card, ["validation", "test"])
    rival = open_model(retrained) if retrained else None
    if rival:
        notes += [f"Retrained model: {note}" for note in check_pairing(data, rival, ["test"])]
    judged = rules.applied_to(NamedRules(), run.candidates)
    sample = Sample.of(data, max_users, seed)
    inputs = Inputs(data.location, card.location, judged, None, batch_size, sample, None, schedule)
    baselines, has_repeats = None, False
    if schedule:
        searched = searched.for_replay(pace(data), validation_period(data))
        has_repeats = rules.keep_seen is not False and _has_repeats(data)
        baselines = _baselines(data, has_repeats)
    cases = _validation_cases(data, sample, seed)
    search = Search(searched, cases, seed, per_operator, baselines, judged.keep_seen)
    tries_both_rules = has_repeats and rules.keep_seen is None
    options = [searched.model_dump(), per_operator, seeds, seed, similarity, rules.keep_seen]
    key = run.resume_key(inputs, search.parts, options, rival and rival.fingerprint)

    with (
        storage.publishing(out, SWEEP, key) as staging,
        executor.connected(storage.join(staging.folder, "logs")),
    ):
        if staging.resumed:
            console.say("Resuming: finished trials are not run again.")
        inputs = run.with_index(inputs, search.parts, staging.work)
        job = SweepJob(inputs, seed, storage.join(staging.work, "trials"), tries_both_rules)
        with console.status() as show:
            queue = TrialQueue(
                search.rounds(),
                job,
                lambda done, planned: show(f"Trials on {search.stage}: {done} of {planned}"),
            )
            executor.run_trials(queue, staging.work)

        # The choice is made. Only now are the test targets ranked.
        final = FinalTest(run, search, inputs, rival)
        manifest = final.manifest(tuple(range(seed, seed + seeds)), similarity, notes, staging)
        _write(staging.folder, manifest | {"max_users": max_users}, final.stored(staging.work))

    show_results(manifest)
    console.say("\n" + "\n".join(manifest["verdict"]))
    console.say(f"\nChosen: {manifest['chosen']}\nPolicy: {storage.join(out, 'policy.json')}")
    verb = "download and open" if storage.is_s3(out) else "open"
    console.say(f"Report: {verb} {storage.join(out, REPORT)} in a browser")
    report_tracking(record_run(out), out)
    return storage.read_manifest(out, SWEEP)


def _has_repeats(data: Dataset) -> bool:
    """Among the targets that are searched on. Without any, excluding seen items cannot lose."""
    return bool(data.cases("validation", 0, data.searched_requests()).repeats().any())


def _baselines(data: Dataset, has_repeats: bool) -> dict[str, Policy]:
    bestsellers = f"recent:half_life={format_duration(7 * pace(data))}"
    texts = {"bestsellers": bestsellers}
    if has_repeats:  # the weight is so large that bestsellers only order equal counts
        texts["buy again"] = f"repeat:by=count,weight=1000+{bestsellers}"
    return {role: Policy.parse(text) for role, text in texts.items()}


def _validation_cases(data: Dataset, sample: Sample | None, seed: int) -> int:
    users, times = data.validation_users()
    found = positions(data, users, times, seed)[sample.holds(users) if sample else slice(None)]
    searched = int(np.count_nonzero(found < SEARCH_SHARE))
    if min(searched, len(found) - searched) < _FEWEST_USERS:
        cases = "requests" if data.is_replay else "users"
        raise InputError(
            f"{len(found)} validation {cases} are too few to search on one half and check on the "
            f"other; give the sweep more {cases}"
        )
    return len(found)


def _write(folder: str, manifest: dict[str, Any], stored: StoredPolicy) -> None:
    from tta4sr.analysis.report import render

    stored.write(folder)
    export_results(folder, manifest)
    storage.write_bytes(storage.join(folder, REPORT), render(manifest).encode())
    storage.write_manifest(folder, SWEEP, manifest)
