"""`eval`: checks its inputs, then publishes and records one run per model."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tta4sr import limits, storage
from tta4sr.core.kinds import kind_key
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import KeyLabels
from tta4sr.data.schedule import Schedule
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import Evaluation, Inputs, Pass
from tta4sr.options.evaluation import EvalOptions
from tta4sr.policy.abilities import Abilities
from tta4sr.policy.rules import CandidateRules, HistoryOptions
from tta4sr.policy.stored import FORMAT, StoredPolicy
from tta4sr.policy.text import NONE, Policy
from tta4sr.report.caveats import Note, check_pairing
from tta4sr.report.run_folder import EVALUATION
from tta4sr.tracking.runs import record_run
from tta4sr.workflows import console
from tta4sr.workflows.console import show_results
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.models import open_model
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.recording import report_tracking


def run_evaluation(options: EvalOptions) -> list[dict[str, Any]]:
    model, policy, on = options.model, options.policy, options.on
    stored = storage.read_whole(policy, FORMAT, _read_policy) if policy else None
    policies, baseline = _parse_policies(options.tta, stored), NONE
    if (
        options.baseline is not None
        and (baseline := Policy.parse(options.baseline)) not in policies
    ):
        policies = baseline, *policies
    for given in () if options.keys else policies:
        given.check_needs_no_labels()
    labels = KeyLabels.open(storage.resolve_input(options.keys)) if options.keys else None
    out = storage.resolve_output(options.out)
    folders = [out] if len(model) == 1 else [storage.join(out, storage.name(m)) for m in model]
    if len(set(folders)) < len(folders):
        raise InputError("two models have the same name, so their runs would share a folder")
    for folder in folders:
        storage.check_destination(folder, EVALUATION, [policy, options.allow, options.deny])
    data = open_dataset(options.dataset)
    if labels:
        labels.check(data, on)
    refresh_every = options.refresh_every
    if stored and stored.replay and data.protocol.is_replay:
        refresh_every = refresh_every or stored.replay.refresh_every
    schedule = Schedule.of(data, refresh_every)
    cards = [open_model(location) for location in model]
    caveats = [check_pairing(data, card, [on], decides=False) for card in cards]
    first_seed = (stored.seed if stored else 0) if options.seed is None else options.seed
    every_seed = tuple(range(first_seed, first_seed + options.seeds))
    evaluations = []
    for card, notes in zip(cards, caveats, strict=True):
        abilities = Abilities.of(card, data)
        abilities.check(part for given in policies for part in given.parts)
        if options.similarity:
            abilities.check_shows_embeddings("--similarity")
        if options.precision == "bf16":
            abilities.check_shows_embeddings("--precision bf16")
        if stored:
            stored.check_model(card, options.force)
            if mismatch := _serving_mismatch(stored, data):
                if not options.force:
                    raise InputError(f"{mismatch}; sweep on this dataset, or use --force")
                notes.append(Note(f"{mismatch}.", is_warning=True))
        base = stored.rules if stored else CandidateRules(card.keeps_seen_on(data))
        judged = options.rules_over(base, RankingRun(options.executor, data, card).candidates)
        inputs = Inputs(
            data.location, card.location, judged, None, options.batch_size, schedule=schedule
        )
        if schedule and stored and stored.replay:
            inputs = replace(inputs, adapts_on=Schedule.of(data, stored.replay.refresh_every))
        if labels:
            inputs = replace(inputs, key_labels=labels.location)
            ranked = f"Only the {labels.users:,} users with key interactions were ranked."
            notes.append(Note(f"{ranked} The keys are {labels.manifest['label']}."))
        passes = [Pass(given, judged.keep_seen) for given in policies]
        asked = Evaluation(
            inputs, on, passes, every_seed, options.similarity, options.precision, tuple(options.k)
        )
        evaluations.append(replace(asked, baseline=baseline))

    flags = options.result_flags | {"dataset": data.location, "tta": " --tta ".join(options.tta)}
    flags |= {"seed": first_seed, "refresh_every": refresh_every}
    manifests = []
    with ExitStack() as connections:
        for card, asked, notes, folder in zip(cards, evaluations, caveats, folders, strict=True):
            run = RankingRun(options.executor, data, card)
            guard = storage.WorkGuard(
                flags | {"model": card.location}, "tallies/part-*", options.force
            )
            manifests.append(run.publish(asked, folder, notes, connections, guard))
            show_results(manifests[-1])
            console.say(f"Results: {folder}")
    for folder in folders:
        report_tracking(record_run(folder), folder)
    return manifests


def _serving_mismatch(stored: StoredPolicy, data: Dataset) -> str | None:
    """Why this dataset's figures would not be those of the policy as it is served."""
    options = data.manifest["options"]
    ours, theirs = HistoryOptions.of(options), stored.histories
    for name in "keep_repeats", "ties", "min_rating":
        if (found := getattr(ours, name)) != (wanted := getattr(theirs, name)):
            return f"this dataset has {name} {found}, but the policy is served with {wanted}"
    ignored = set(map(kind_key, stored.reading.ignore_kind))
    if ignored and options["kind"] == "none" and "kind" not in options["detected"]:
        return "this dataset was read without kinds, but the policy leaves some out"
    for kind in data.manifest["kinds"]:
        if (is_left_out := kind["use"] == "ignored") != (kind_key(kind["name"]) in ignored):
            which = "this dataset" if is_left_out else "the policy"
            return f"only {which} leaves out the events of the kind {kind['name']!r:.60}"
    if stored.policy.evidence and data.protocol.is_replay and not stored.protocol.is_replay:
        return "a replay lets evidence offer new items, but this policy serves only the model's"
    return None


def _read_policy(given: str) -> StoredPolicy:
    return StoredPolicy.read(storage.resolve_input(given))


def _parse_policies(texts: Sequence[str], stored: StoredPolicy | None) -> tuple[Policy, ...]:
    if not texts and not stored:
        raise InputError("give at least one policy, such as --tta none --tta tmask_r")
    if len(texts) > limits.POLICIES:
        raise InputError(f"{len(texts)} policies are more than the limit of {limits.POLICIES}")
    policies = tuple(Policy.parse(text) for text in texts)
    for number, policy in enumerate(policies):
        if policy in policies[:number]:
            raise InputError(f"policy {policy} is given twice")
    return (*policies, stored.policy) if stored and stored.policy not in policies else policies
