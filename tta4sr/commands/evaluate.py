"""`tta4sr eval`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Annotated, Any

from pydantic import Field

from tta4sr import __version__, limits, plugins, storage
from tta4sr.analysis.caveats import check_pairing
from tta4sr.analysis.results import EVALUATION
from tta4sr.augment.policy import Policy
from tta4sr.commands import console, named, running
from tta4sr.commands.arguments import (
    Actors,
    BatchSize,
    DatasetArgument,
    Location,
    OneOrMore,
    Seed,
    command,
)
from tta4sr.commands.log_run import record
from tta4sr.commands.rule_arguments import Allow, Deny, Force, KeepSeen, read_rules
from tta4sr.data.dataset import Split
from tta4sr.errors import InputError
from tta4sr.inference.jobs import EvaluationJob, Precision, Setting
from tta4sr.inference.rules import NamedRules
from tta4sr.inference.stored_keys import StoredKeys
from tta4sr.inference.stored_policy import HistoryRules, StoredPolicy


@command
def evaluate(
    *,
    dataset: DatasetArgument,
    model: Annotated[
        Sequence[Location],
        OneOrMore,
        Field(
            min_length=1,
            description="A folder from `import` or `train`, or a name such as sasrec-beauty. "
            "Repeat it to get one run per model inside --out.",
        ),
    ],
    out: Annotated[Location, Field(description="The folder for the ranks and metrics.")],
    tta: Annotated[
        Sequence[str],
        OneOrMore,
        Field(description="A policy, such as none or tmask_r:sigma=0.5,m=10. Repeat it for more."),
    ] = (),
    policy: Annotated[
        Location | None,
        Field(description="A sweep's policy.json. Its seed and rules become the defaults."),
    ] = None,
    seeds: Annotated[int, Field(ge=1, le=limits.SEEDS, description="How many seeds to run.")] = 1,
    seed: Annotated[Seed | None, Field(description="The first seed. Default: 0.")] = None,
    on: Annotated[Split, Field(description="Which targets to rank.")] = "test",
    keys: Annotated[
        Location | None,
        Field(description="A folder from `keys`, for positions=. Only its users are ranked."),
    ] = None,
    keep_seen: KeepSeen = None,
    allow: Allow = None,
    deny: Deny = None,
    force: Force = False,
    similarity: Annotated[
        bool, Field(description="Also measure how close the views stay to the original.")
    ] = False,
    precision: Annotated[
        Precision, Field(description="Of the encoder. bf16 is for GPUs, and reports what it moves.")
    ] = "fp32",
    actors: Actors = None,
    batch_size: BatchSize = None,
) -> list[dict[str, Any]]:
    """Rank every user's target under each policy, and compare the policies."""
    stored = StoredPolicy.read(storage.resolve_input(policy)) if policy else None
    policies = _parse_policies(tta, stored)
    for given in () if keys else policies:
        given.check_needs_no_keys()
    labels = StoredKeys.open(storage.resolve_input(keys)) if keys else None
    out = storage.resolve_output(out)
    folders = [out] if len(model) == 1 else [storage.join(out, storage.name(m)) for m in model]
    if len(set(folders)) < len(folders):
        raise InputError("two models have the same name, so their runs would share a folder")
    for folder in folders:
        storage.check_destination(folder, EVALUATION)
    data = named.open_dataset(dataset)
    if labels:
        labels.check(data, on)
    cards = [named.open_model(location) for location in model]
    caveats = [check_pairing(data, card, [on]) for card in cards]
    base, first_seed = (stored.rules, stored.seed) if stored else (NamedRules(), 0)
    first_seed = first_seed if seed is None else seed
    every_seed = tuple(range(first_seed, first_seed + seeds))
    settings = []
    for card, notes in zip(cards, caveats, strict=True):
        if stored:
            stored.check_model(card, force)
        if stored and stored.histories != HistoryRules.of(data.manifest["options"]):
            notes.append(
                "Warning: this dataset treats repeats, ties or ratings otherwise than the policy's "
                "did, so `recommend` would make other histories than these."
            )
        rules = read_rules(base, card, keep_seen, allow, deny)
        setting = Setting(data.location, card.location, rules, None, batch_size)
        if labels:
            setting = replace(setting, keys=labels.location)
            notes.append(
                f"Only the {labels.users:,} users with key interactions were ranked. "
                f"The keys are {labels.manifest['label']}."
            )
        settings.append(setting)

    operators = [part.name for given in policies for part in given.parts]
    manifests = []
    with ExitStack() as cluster:
        for card, setting, notes, folder in zip(cards, settings, caveats, folders, strict=True):
            inputs = [
                data.fingerprint,
                card.fingerprint,
                on,
                every_seed,
                similarity,
                precision,
                asdict(setting.rules),
                labels and labels.fingerprint,
            ]
            code = plugins.source_digests([card.manifest["backbone"], *operators])
            key = storage.digest([__version__, *inputs, code, *map(str, policies)])
            with storage.publishing(folder, EVALUATION, key) as staging:
                cluster.enter_context(running.cluster(storage.join(staging.folder, "logs"), actors))
                if any(given.evidence for given in policies):
                    setting = running.with_evidence(setting, staging.work, actors)
                job = EvaluationJob(
                    setting,
                    on,
                    policies,
                    every_seed,
                    similarity,
                    storage.join(staging.folder, "ranks"),
                    storage.join(staging.work, "tallies"),
                    precision=precision,
                )
                fields = running.describe(job, running.run_evaluation(job, actors), notes)
                fields["precision"] = precision
                fields |= {"keys": labels.summary} if labels else {}
                storage.write_manifest(staging.folder, EVALUATION, fields)
            manifests.append(storage.read_manifest(folder, EVALUATION))
            running.show_results(fields)
            console.say(f"Results: {folder}")
    for folder in folders:
        record(folder)
    return manifests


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
