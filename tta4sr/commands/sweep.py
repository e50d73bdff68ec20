"""`tta4sr sweep`."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tta4sr import __version__, limits, plugins, storage
from tta4sr.analysis.breakdown import breakdown
from tta4sr.analysis.caveats import check_pairing, describe_coverage
from tta4sr.analysis.exports import export_results
from tta4sr.analysis.metrics import MAIN_METRIC
from tta4sr.analysis.results import REPORT, SWEEP
from tta4sr.analysis.verdict import Verdict
from tta4sr.augment.policy import NONE, Policy
from tta4sr.commands import console, named, running
from tta4sr.commands.arguments import (
    Actors,
    BatchSize,
    DatasetArgument,
    Location,
    ModelArgument,
    Seed,
    command,
)
from tta4sr.commands.config import read_yaml
from tta4sr.commands.log_run import record
from tta4sr.commands.rule_arguments import Allow, Deny, KeepSeen, read_rules
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError
from tta4sr.hashing import draws
from tta4sr.inference.jobs import EvaluationJob, Sample, Setting
from tta4sr.inference.rules import NamedRules
from tta4sr.inference.stored_policy import HistoryRules, StoredPolicy
from tta4sr.search.plan import Rounds, Search
from tta4sr.search.space import SHIPPED, Space
from tta4sr.search.trials import SEARCH_SHARE, SweepJob

_FEWEST_USERS = 10  # on each side of the validation users


@command
def sweep(
    *,
    dataset: DatasetArgument,
    model: ModelArgument,
    out: Annotated[Location, Field(description="The folder for the verdict, policy and report.")],
    space: Annotated[
        Location, Field(description=f"What to search: {', '.join(SHIPPED)}, or a YAML file.")
    ] = "default",
    per_operator: Annotated[
        bool, Field(description="Tune every operator with an equal budget, and test each one.")
    ] = False,
    max_users: Annotated[
        int | None, Field(ge=1, description="Use a seeded sample of this many users.")
    ] = None,
    seeds: Annotated[int, Field(ge=1, le=limits.SEEDS, description="Seeds of the final test.")] = 5,
    seed: Seed = 0,
    keep_seen: KeepSeen = None,
    allow: Allow = None,
    deny: Deny = None,
    similarity: Annotated[
        bool, Field(description="Also measure how close the views stay to the original.")
    ] = False,
    actors: Actors = None,
    batch_size: BatchSize = None,
) -> dict[str, Any]:
    """Find the best policy on validation, and say whether it helps this model."""
    out = storage.resolve_output(out)
    storage.check_destination(out, SWEEP)
    searched = Space.of(read_yaml(SHIPPED.get(space, space)), space)
    data, card = named.open_dataset(dataset), named.open_model(model)
    notes = check_pairing(data, card, ["validation", "test"])
    rules = read_rules(NamedRules(), card, keep_seen, allow, deny)
    sample = Sample.of(data, max_users, seed)
    search = Search(searched, _validation_users(data, sample, seed), seed, per_operator)
    inputs = [data.fingerprint, card.fingerprint, searched.model_dump(), asdict(rules), max_users]
    named_parts = [*searched.operators, *(part.name for part in searched.blend_parts({}))]
    code = plugins.source_digests([card.manifest["backbone"], *named_parts])
    key = storage.digest([__version__, *inputs, code, per_operator, seeds, seed, similarity])

    with (
        storage.publishing(out, SWEEP, key) as staging,
        running.cluster(storage.join(staging.folder, "logs"), actors),
    ):
        if staging.resumed:
            console.say("Resuming: finished trials are not run again.")
        setting = Setting(data.location, card.location, rules, None, batch_size, sample)
        setting = running.with_evidence(setting, staging.work, actors)
        job = SweepJob(setting, seed, storage.join(staging.work, "trials"))
        with console.status() as show:
            _run_rounds(
                search.rounds(),
                job,
                actors,
                lambda done, planned: show(f"Trials on {search.stage}: {done} of {planned}"),
            )
        verdict = Verdict.judge(search.winner, search.held_back, search.roles.get("evidence"))

        # The choice is made. Only now are the test targets ranked.
        roles = {"chosen": verdict.chosen} | search.roles | (search.tuned if per_operator else {})
        explained = search.roles.get("views", NONE) if search.winner == NONE else search.winner
        policies = tuple(dict.fromkeys([NONE, *roles.values()]))
        final = EvaluationJob(
            setting,
            "test",
            policies,
            tuple(range(seed, seed + seeds)),
            similarity,
            storage.join(staging.folder, "ranks"),
            storage.join(staging.work, "tallies", storage.digest(list(map(str, policies)))),
            detailed=tuple(dict.fromkeys([NONE, explained, roles.get("views", NONE)])),
        )
        results = running.run_evaluation(final, actors)
        running.check_inputs(data, card, staging.work)
        notes += [describe_coverage(results.counts, data), *_failures(search)]
        manifest = running.describe(final, results, notes)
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
        stored = StoredPolicy(verdict.chosen, seed, rules, histories, card.fingerprint)
        if verdict.chosen.evidence:
            stored = replace(stored, evidence=setting.evidence)
        _write(staging.folder, manifest, stored)

    running.show_results(manifest)
    console.say("\n" + "\n".join(manifest["verdict"]))
    console.say(f"\nChosen: {verdict.chosen}\nPolicy: {storage.join(out, 'policy.json')}")
    verb = "download and open" if storage.is_s3(out) else "open"
    console.say(f"Report: {verb} {storage.join(out, REPORT)} in a browser")
    record(out)
    return storage.read_manifest(out, SWEEP)


def _run_rounds(
    rounds: Rounds, job: SweepJob, actors: int | None, on_progress: Callable[[int, int], None]
) -> None:
    if actors == 0:
        from tta4sr.search.worker import run_rounds

        run_rounds(rounds, job, on_progress)
    else:
        from tta4sr.cluster import pool, tuning

        tuning.run_rounds(rounds, pool.Launch.of(job, job.outcomes, actors), on_progress)


def _validation_users(data: Dataset, sample: Sample | None, seed: int) -> int:
    users = data.cases("validation").user_ids.to_pylist()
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
