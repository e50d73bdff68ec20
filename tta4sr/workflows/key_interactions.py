"""`keys`: labels each history's key interactions, and publishes the labels."""

import math
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from tta4sr import storage
from tta4sr.core.plugins import code_digest
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import ANSWERS, FORMAT, with_keys
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import Sample, sampled
from tta4sr.evaluation.shards import Shard, equal_shards
from tta4sr.execution.executor import Executor
from tta4sr.options.paper import KeysOptions
from tta4sr.paper.key_interactions import checks
from tta4sr.paper.key_interactions.labels import InfluenceJob, LabellingJob, LlmJob, gather
from tta4sr.paper.key_interactions.llm import Llm
from tta4sr.paper.key_interactions.llm_labeller import pack_replies
from tta4sr.policy.abilities import Abilities
from tta4sr.report.caveats import check_pairing
from tta4sr.workflows import console
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.models import open_model
from tta4sr.workflows.resuming import check_unchanged, run_unfinished

_USERS_PER_INFLUENCE_SHARD = 4096
_QUESTIONS_PER_THREAD = 16  # a shard holds this many questions per concurrent request


def label_key_interactions(options: KeysOptions) -> dict[str, Any]:
    llm, executor, on, seed = options.llm, options.executor, options.on, options.seed
    out = storage.resolve_output(options.out)
    storage.check_destination(out, FORMAT)
    data = open_dataset(options.dataset)
    data.check_one_request_per_user("`keys`")
    selector: dict[str, Any]
    if options.model:
        card = open_model(options.model)
        Abilities.of(card).check_shows_embeddings("`keys --model`")
        check_pairing(data, card, [on], decides=False)
        name = storage.name(card.location)
        selector = {"kind": "influence", "model": name, "fingerprint": card.fingerprint}
        label = f"selected by leave-one-out influence on {name}"
        code = code_digest([card.manifest["backbone"]])
    else:
        check_titles(data)
        selector = {"kind": "endpoint" if options.endpoint else "local", "model": llm}
        label, code = f"model-labelled by {llm}", code_digest()
    sample = Sample.of(data, options.max_users, seed)
    digest = storage.digest([data.fingerprint, on, options.max_users, seed, selector, code])

    # The resume key never changes, so that replies outlive a failure and a change of options. The
    # shards do depend on the options, so their folder is named by a digest of those.
    guard = storage.WorkGuard({"command": "keys"}, "answers/*.json")
    with storage.publishing(out, FORMAT, "keys", guard) as staging:
        common = data.location, on, sample, storage.join(staging.work, digest)
        cache = storage.join(out, ANSWERS), storage.join(staging.work, "answers")
        job: LabellingJob
        if llm:
            how = options.model_dump(include={field.name for field in fields(Llm)})
            asked = Llm(llm if options.endpoint else _folder_or_name(llm), **how)
            job, size = LlmJob(*common, asked, *cache), _QUESTIONS_PER_THREAD * asked.concurrency
            storage.remove(job.shards)  # so that failed questions are asked again
        else:
            job, size = InfluenceJob(*common, card.location), _USERS_PER_INFLUENCE_SHARD
        wanted = data.users * (sample.limit if sample else 1)
        # More workers would multiply a server's load, or the copies of a local model.
        most = 1 if llm else None
        with executor.connected(storage.join(staging.folder, "logs")):
            gpus = 0 if llm else _planned_gpus(executor, job.shards)
            shards = equal_shards(data.users, max(1, math.ceil(wanted / size)), gpus)
            run_unfinished(executor, "Users passed", job, shards, job.shards, job.shards, most)
            findings = _checked(job, shards, data, executor) if isinstance(job, LlmJob) else []
        check_unchanged([data, card] if options.model else [data], job.shards)
        found = gather(job, shards, staging.folder)
        if not found["counts"]["usable"]:
            raise InputError(f"no labels, so nothing was written: {_usable_text(found['counts'])}")
        pack_replies(*cache, storage.join(staging.folder, ANSWERS))
        manifest = {
            "dataset": {"name": data.manifest["name"], "fingerprint": data.fingerprint},
            "split": on,
            "selector": selector,
            "label": label,
            "max_users": options.max_users,
            "seed": seed,
        }
        storage.write_manifest(staging.folder, FORMAT, manifest | found)
    commonest = found["commonest"][0]
    console.say(f"Key interactions, {label}: {_usable_text(found['counts'])}")
    console.say(
        f"The commonest choice is positions {commonest['positions']}, counted from 0, "
        f"for {commonest['users'] / found['counts']['usable']:.0%} of the usable."
    )
    for finding in findings:
        console.say(finding)
    console.say(f"Wrote {out}")
    return storage.read_manifest(out, FORMAT)


def _checked(job: LlmJob, shards: list[Shard], data: Dataset, executor: Executor) -> list[str]:
    """Refuses labels that ignore the titles, or else says how far they follow them."""
    requests = sampled(data, job.sample).requests(job.split)
    first = with_keys(requests, job.labels(shards), job.shards)
    findings = [checks.check_position_bias(first.histories)]
    # A local model reads each title alone, so their order cannot change its answer.
    if job.llm.endpoint and len(first) >= checks.FEWEST_HISTORIES:
        users = frozenset(first.user_ids[: checks.ASKED_AGAIN].to_pylist())
        folder, whole = storage.join(job.shards, "reordered"), equal_shards(data.users, 1)
        again = replace(job, shards=folder, reordered=users)
        run_unfinished(executor, "Checking", again, whole, folder, folder)
        kept = first.histories.with_columns(was_key=first.histories.columns["is_key"])
        both = with_keys(replace(first, histories=kept), again.labels(whole), folder)
        findings.append(checks.check_agreement(both.histories))
    return findings


def _planned_gpus(executor: Executor, folder: str) -> int:
    """Stored, so that a rerun on other devices still finds its shards."""
    if not storage.exists(file := storage.join(folder, "plan.json")):
        storage.write_json(file, {"on_gpus": executor.gpu_workers()})
    return storage.read_json(file)["on_gpus"]


def _folder_or_name(llm: str) -> str:
    """A folder as an absolute path, which a worker can find. Anything else is a name."""
    location = storage.resolve_input(llm)
    return location if Path(location).exists() else llm


def check_titles(data: Dataset) -> None:
    if not any(data.items["title"].to_pylist()):
        raise InputError(f"{data.location} has no item titles; prepare it with --titles")


def _usable_text(counts: dict[str, Any]) -> str:
    causes = ", ".join(f"{users:,} {cause}" for cause, users in counts["unusable"].items())
    text = f"{counts['usable']:,} of {counts['asked']:,} users are usable"
    return f"{text} (unusable: {causes})" if causes else text
