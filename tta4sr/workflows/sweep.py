"""`sweep`: searches on validation, judges the winner, tests once, and publishes the verdict."""

import math
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from tta4sr import kernels, storage
from tta4sr.core.plugins import code_hashes
from tta4sr.data.dataset import Dataset
from tta4sr.data.protocol import SEARCH_SHARE
from tta4sr.data.schedule import Schedule, pace, validation_period
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import Inputs, Sample, sampled
from tta4sr.options.evaluation import SweepOptions
from tta4sr.policy.abilities import NO_TIMES, Abilities, short_name
from tta4sr.policy.rules import CandidateRules
from tta4sr.report.caveats import Note, check_pairing, lack_of_order
from tta4sr.report.exports import export_results
from tta4sr.report.run_folder import REPORT, SWEEP, SweepMetrics
from tta4sr.search.plan import Search, SearchSetup
from tta4sr.search.queue import TrialQueue, expected_work
from tta4sr.search.space import Space
from tta4sr.search.trials import SweepJob
from tta4sr.tracking.runs import record_run
from tta4sr.workflows import console, progress
from tta4sr.workflows.console import show_verdict
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.final_test import FinalTest, other_schedules, sweep_metrics
from tta4sr.workflows.models import open_model
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.recording import report_tracking
from tta4sr.workflows.shipping import Shipping

_FEWEST_USERS = 10  # in each half of the validation users
_MOST_KINDS = 8  # that get weights of their own
# Each request draws its own views, so over many of them one seed says as much as several would.
_MOST_SEEDS, _ENOUGH_DRAWS = 5, 8000
_TEST_WORK, _WRITING_WORK = 0.3, 0.05  # as shares of the progress bar


def run_sweep(options: SweepOptions) -> dict[str, Any]:
    executor, seed = options.executor, options.seed
    started, out = time.time(), storage.resolve_output(options.out)
    storage.check_destination(out, SWEEP, [options.space, options.allow, options.deny])
    kernels.require()  # now, and not in the first trial
    searched = written = Space.read(options.space)
    data, card = open_dataset(options.dataset), open_model(options.model)
    _check_has_order(data)
    max_users = options.max_users or Sample.enough_users(data, seed)
    sample = Sample.of(data, max_users, seed)
    data = sampled(data, sample)
    schedule, run = Schedule.of(data, options.refresh_every), RankingRun(executor, data, card)
    notes = check_pairing(data, card, ["validation", "test"])
    rival = open_model(options.retrained) if options.retrained else None
    if rival:
        notes += [Note(f"Retrained model: {n.text}") for n in check_pairing(data, rival, ["test"])]
    judged = options.rules_over(CandidateRules(), run.candidates)
    inputs = Inputs(
        data.location, card.location, judged, None, options.batch_size, sample, None, schedule
    )
    if schedule:
        searched = searched.for_replay(pace(data), validation_period(data))
    searched = searched.for_kinds(data.kinds[:_MOST_KINDS] if data.kinds[1:] else [])
    for one in filter(None, (card, rival)):
        searched, left_out = _within_abilities(searched, Abilities.of(one, data))
        notes += left_out
        if options.similarity:
            Abilities.of(one).check_shows_embeddings("--similarity")
    requests = _requests_to_search(data, seed)
    setup = SearchSetup.of(data, options.keep_seen)
    search = Search(searched, requests, seed, options.per_operator, setup)
    if card.interface and (search := search.for_opaque_model()).first_cut:
        cut = f"poor settings were stopped within {search.first_cut:,} {data.protocol.unit}"
        notes.append(Note(f"Each view costs this model a forward pass, so {cut}."))
    if search.is_reduced:
        few = f"With only {requests:,} {data.protocol.unit} to search on"
        reduced = "the sweep tried fewer settings or parts than its space has, so as not to overfit"
        notes.append(Note(f"{few}, {reduced}."))
    if sample:
        notes.append(
            Note(
                f"The verdict is on a sample of {max_users:,} of the {data.users:,} users, which "
                "--max-users sets. The evidence counts every event."
            )
        )
    seeds = options.seeds or min(_MOST_SEEDS, math.ceil(_ENOUGH_DRAWS / (2 * requests)))
    code = code_hashes(part.name for part in search.parts)  # now, before anyone edits it
    choices = options.per_operator, seeds, seed, options.similarity, options.keep_seen
    rival_id = rival and rival.fingerprint
    key = run.resume_key(inputs, search.parts, searched.model_dump(), *choices, rival_id)
    flags = options.result_flags | {"dataset": data.location, "model": card.location}
    flags |= {"space": written, "retrained": rival and rival.location}
    guard = storage.WorkGuard(flags, "trials/*.json", options.force)

    with (
        storage.publishing(out, SWEEP, key, guard) as staging,
        executor.connected(storage.join(staging.folder, "logs")),
        progress.bar() as show,
    ):
        if staging.resumed:
            console.say("Resuming: finished trials are not run again.")
        inputs, tasks = run.plan_tables(inputs, search.parts, seed, staging.work)
        further = other_schedules(data, schedule) if schedule else []
        inputs, records = run.plan_record(inputs, search.parts, further, staging.work)
        outcomes = storage.join(staging.work, "trials")
        job = SweepJob(inputs, seed, outcomes, setup.tries_both_rules, (*tasks, *records))
        total = expected_work(search.rounds())
        searching = 1 - _TEST_WORK - _WRITING_WORK
        queue = TrialQueue(
            search.rounds(),
            job,
            lambda stage, done: show(stage, done and min(done / total, 1) * searching),
        )
        executor.run_trials(queue, staging.work)

        # The choice is made. Only now are the test targets ranked.
        run = replace(run, counting=progress.stretch(show, searching, 1 - _WRITING_WORK))
        every_seed = tuple(range(seed, seed + seeds))
        test = FinalTest(run, queue.result, inputs, rival, every_seed, options.similarity, staging)
        test = test.after_veto()
        show("Storing the policies", 1 - _WRITING_WORK)
        policies = (row.policy for row in test.search.rows.values())
        figures = {policy: float(test.results.values(policy).mean()) for policy in policies}
        shipping = Shipping(run, inputs, seed, code, options.model, options.out, figures)
        shipment = shipping.store(test.search, staging)
        metrics = sweep_metrics(test, notes, shipment, max_users if sample else None, started)
        _write(staging.folder, metrics)

    show_verdict(metrics, out)
    report_tracking(record_run(out), out)
    return storage.read_manifest(out, SWEEP)


def _within_abilities(space: Space, abilities: Abilities) -> tuple[Space, list[Note]]:
    """The space without the parts that the model cannot run, and a note for each cause."""
    by_cause = defaultdict(list)
    for part in space.parts():
        if (lack := abilities.lacks(part)) and lack != NO_TIMES:  # nothing can add those
            by_cause[lack].append(short_name(part))
    kept = space.only(lambda part: not abilities.lacks(part))
    if not kept.parts():
        abilities.check(space.parts())
    return kept, [
        Note(f"Left out of the sweep: {', '.join(dict.fromkeys(names))}. That takes {lack}.")
        for lack, names in by_cause.items()
    ]


def _check_has_order(data: Dataset) -> None:
    """A split by time always predicts a later time, however large the baskets are."""
    if data.tied_share("test") > 1 / 2 and (unordered := lack_of_order(data.manifest)):
        raise InputError(f"{unordered}. If users come back at later times, prepare --split replay")


def _requests_to_search(data: Dataset, seed: int) -> int:
    validation = data.locate("validation")
    users = validation.user_ids.to_pylist()
    found = data.protocol.positions(users, validation.times, seed)
    searched = int(np.count_nonzero(found < SEARCH_SHARE))
    if min(searched, len(found) - searched) < _FEWEST_USERS:
        raise InputError(
            f"{len(found)} validation {data.protocol.unit} are too few to search on one half and "
            "check on the other; a large gain shows on a few hundred, and a small one needs "
            "thousands"
        )
    return searched


def _write(folder: str, metrics: SweepMetrics) -> None:
    from tta4sr.report.templates import render  # Jinja and Matplotlib are slow to import

    export_results(folder, metrics)
    storage.write_bytes(storage.join(folder, REPORT), render(metrics).encode())
    storage.write_manifest(folder, SWEEP, dict(metrics))
