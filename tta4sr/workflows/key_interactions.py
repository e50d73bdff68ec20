"""`keys`: labels each history's key interactions, and publishes the labels."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tta4sr import storage
from tta4sr.core.code_digest import code_digest
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import ANSWERS, FORMAT
from tta4sr.data.requests import Split
from tta4sr.errors import InputError
from tta4sr.evaluation.evaluation import Sample
from tta4sr.evaluation.shards import equal_shards
from tta4sr.execution.executor import Executor
from tta4sr.paper.key_interactions import answer_cache, labels
from tta4sr.paper.key_interactions.api_key import OWN_KEY
from tta4sr.paper.key_interactions.jobs import InfluenceJob, LabellingJob, Llm, LlmJob
from tta4sr.policy.abilities import Abilities
from tta4sr.report.caveats import check_pairing
from tta4sr.workflows import console
from tta4sr.workflows.datasets import open_dataset
from tta4sr.workflows.models import open_model
from tta4sr.workflows.resuming import check_unchanged, run_unfinished

_USERS_PER_INFLUENCE_SHARD = 4096
_QUESTIONS_PER_THREAD = 16  # a shard holds this many questions per concurrent request


def label_key_interactions(
    dataset: str,
    out: str,
    executor: Executor,
    model: str | None = None,
    llm: str | None = None,
    endpoint: str | None = None,
    on: Split = "test",
    max_users: int | None = None,
    seed: int = 0,
    **llm_options: Any,
) -> dict[str, Any]:
    """Label by `model` or by `llm`. `llm_options` are further fields of `Llm`."""
    if bool(model) == bool(llm):
        raise InputError("give either --model or --llm")
    check_llm(llm, endpoint)
    out = storage.resolve_output(out)
    storage.check_destination(out, FORMAT)
    data = open_dataset(dataset)
    data.refuse_replay("`keys`")
    if model:
        card = open_model(model)
        Abilities.of(card).check_shows_embeddings("`keys --model`")
        check_pairing(data, card, [on], decides=False)
        name = storage.name(card.location)
        selector = {"kind": "influence", "model": name, "fingerprint": card.fingerprint}
        label = f"selected by leave-one-out influence on {name}"
        code = code_digest([card.manifest["backbone"]])
    else:
        assert llm
        check_titles(data)
        selector = {"kind": "endpoint" if endpoint else "local", "model": llm}
        label, code = f"model-labelled by {llm}", code_digest()
    sample = Sample.of(data, max_users, seed)
    digest = storage.digest([data.fingerprint, on, max_users, seed, selector, code])

    # The resume key never changes, so that answers outlive a failure and a change of options. The
    # shards do depend on the options, so their folder is named by a digest of those.
    guard = storage.WorkGuard({"command": "keys"}, "answers/*.json")
    with storage.publishing(out, FORMAT, "keys", guard) as staging:
        common = data.location, on, sample, storage.join(staging.work, digest)
        cache = storage.join(out, ANSWERS), storage.join(staging.work, "answers")
        job: LabellingJob
        if llm:
            asked = Llm(llm if endpoint else _folder_or_name(llm), endpoint, **llm_options)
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
        check_unchanged([data, card] if model else [data], job.shards)
        found = labels.gather(job, shards, staging.folder)
        if not found["counts"]["usable"]:
            raise InputError(f"no labels, so nothing was written: {_usable_text(found['counts'])}")
        answer_cache.pack(*cache, storage.join(staging.folder, ANSWERS))
        fields = {
            "dataset": {"name": data.manifest["name"], "fingerprint": data.fingerprint},
            "split": on,
            "selector": selector,
            "label": label,
            "max_users": max_users,
            "seed": seed,
        }
        storage.write_manifest(staging.folder, FORMAT, fields | found)
    commonest = found["commonest"][0]
    console.say(f"Key interactions, {label}: {_usable_text(found['counts'])}")
    console.say(
        f"The commonest choice is positions {commonest['positions']}, counted from 0, "
        f"for {commonest['users'] / found['counts']['usable']:.0%} of the usable."
    )
    console.say(f"Wrote {out}")
    return storage.read_manifest(out, FORMAT)


def _planned_gpus(executor: Executor, folder: str) -> int:
    """Stored, so that a rerun on other devices still finds its shards."""
    if not storage.exists(file := storage.join(folder, "plan.json")):
        storage.write_json(file, {"on_gpus": executor.gpu_workers()})
    return storage.read_json(file)["on_gpus"]


def _folder_or_name(llm: str) -> str:
    """A folder as an absolute path, which a worker can find. Anything else is a name."""
    location = storage.resolve_input(llm)
    return location if Path(location).exists() else llm


def check_llm(llm: str | None, endpoint: str | None) -> None:
    if endpoint is not None:
        if not llm:
            raise InputError("--endpoint needs --llm, the model's name on that server")
        _check_endpoint(endpoint)
    elif llm and storage.is_s3(llm):
        raise InputError("a local --llm cannot be on S3; give a Hugging Face name, or a folder")
    elif llm and not find_spec("transformers"):
        raise InputError("a local --llm needs `pip install '.[llm]'`; or give --endpoint")


def _check_endpoint(endpoint: str) -> None:
    """The messages leave the URL out, since it may hold a secret."""
    if "@" in endpoint or "?" in endpoint:
        raise InputError(f"--endpoint must hold no password or query; put the key in {OWN_KEY}")
    try:
        url = urlsplit(endpoint)
        is_url = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_url = False
    if not is_url or not endpoint.isprintable():
        raise InputError("--endpoint must be a base URL, such as http://127.0.0.1:8000/v1")


def check_titles(data: Dataset) -> None:
    if not any(data.items["title"].to_pylist()):
        raise InputError(f"{data.location} has no item titles; prepare it with --titles")


def _usable_text(counts: dict[str, Any]) -> str:
    causes = ", ".join(f"{users:,} {cause}" for cause, users in counts["unusable"].items())
    text = f"{counts['usable']:,} of {counts['asked']:,} users are usable"
    return f"{text} (unusable: {causes})" if causes else text
