"""`tta4sr keys`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field

from tta4sr import __version__, plugins, storage
from tta4sr.analysis.caveats import check_pairing
from tta4sr.commands import console, named, running
from tta4sr.commands.arguments import Actors, DatasetArgument, Location, Seed, command
from tta4sr.data.dataset import Dataset, Split
from tta4sr.errors import InputError
from tta4sr.inference.jobs import Sample
from tta4sr.inference.stored_keys import ANSWERS, FORMAT
from tta4sr.selection import answers, labels
from tta4sr.selection.jobs import InfluenceJob, KeysJob, Llm, LlmJob, equal_shards


@command
def keys(
    *,
    dataset: DatasetArgument,
    out: Annotated[Location, Field(description="The folder for the labels and cached answers.")],
    model: Annotated[
        Location | None, Field(description="Select by what moves this model's scores most.")
    ] = None,
    llm: Annotated[
        Location | None,
        Field(description="Ask this model: its name at --endpoint, or else on Hugging Face."),
    ] = None,
    endpoint: Annotated[
        str | None,
        Field(description="An OpenAI-compatible base URL. Its key comes from OPENAI_API_KEY."),
    ] = None,
    on: Annotated[Split, Field(description="Whose histories to label.")] = "test",
    max_users: Annotated[
        int | None, Field(ge=1, description="Use a seeded sample of this many users.")
    ] = None,
    seed: Seed = 0,
    title_length: Annotated[
        int, Field(ge=1, le=1000, description="Cut each title to this many characters.")
    ] = Llm.title_length,
    max_tokens: Annotated[
        int | None, Field(ge=1, le=100_000, description="Per answer. Default: what a list needs.")
    ] = None,
    timeout: Annotated[
        float, Field(gt=0, le=3600, description="Seconds that the endpoint may stay silent.")
    ] = Llm.timeout,
    retries: Annotated[
        int, Field(ge=0, le=10, description="Further tries of a failed request.")
    ] = Llm.retries,
    concurrency: Annotated[
        int, Field(ge=1, le=256, description="Questions that each actor asks at once.")
    ] = Llm.concurrency,
    actors: Actors = None,
) -> dict[str, Any]:
    """Label each history's key interactions, with a language model or by the backbone's scores."""
    if bool(model) == bool(llm):
        raise InputError("give either --model or --llm")
    check_llm(llm, endpoint)
    out = storage.resolve_output(out)
    storage.check_destination(out, FORMAT)
    data = named.open_dataset(dataset)
    if model:
        card = named.open_model(model)
        check_pairing(data, card, [on])
        name = storage.name(card.location)
        selector = {"kind": "influence", "model": name, "fingerprint": card.fingerprint}
        label = f"selected by leave-one-out influence on {name}"
        code = plugins.source_digests([card.manifest["backbone"]])
    else:
        assert llm
        check_titles(data)
        selector = {"kind": "endpoint" if endpoint else "local", "model": llm}
        label, code = f"model-labelled by {llm}", []
    sample = Sample.of(data, max_users, seed)
    plan = storage.digest([__version__, data.fingerprint, on, max_users, seed, selector, code])

    # One resume key for all options: answers are cached by question, and shards by plan.
    with storage.publishing(out, FORMAT, resume_key="keys") as staging:
        common = data.location, on, sample, storage.join(staging.work, plan)
        cache = storage.join(out, ANSWERS), storage.join(staging.work, "answers")
        job: KeysJob
        if llm:
            if not endpoint and (folder := Path(llm).expanduser()).exists():
                llm = str(folder.resolve())
            asked = Llm(llm, endpoint, title_length, max_tokens, timeout, retries, concurrency)
            job = LlmJob(*common, asked, *cache)
            worker, size = "tta4sr.selection.asking:LlmLabeller", 16 * concurrency
            storage.remove(job.shards)  # redone from the cache, so that failures are asked again
        else:
            job = InfluenceJob(*common, card.location)
            worker, size = "tta4sr.selection.influence:InfluenceLabeller", 4096
        if llm and actors is None:
            actors = 1  # or the server's load, or the model's copies, would grow with the cores
        shards = equal_shards(data.users, sample, size)
        with running.cluster(storage.join(staging.folder, "logs"), actors):
            running.work_through("Users passed", worker, job, shards, job.shards, actors)
        found = labels.gather(job, shards, staging.folder)
        if not found["counts"]["usable"]:
            raise InputError(f"no labels, so nothing was written: {_counts(found['counts'])}")
        answers.pack(*cache, storage.join(staging.folder, ANSWERS))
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
    console.say(f"Key interactions, {label}: {_counts(found['counts'])}")
    console.say(
        f"The commonest choice is positions {commonest['positions']}, counted from 0, "
        f"for {commonest['users'] / found['counts']['usable']:.0%} of the usable."
    )
    console.say(f"Wrote {out}")
    return storage.read_manifest(out, FORMAT)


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
        raise InputError("--endpoint must hold no password or query; put the key in OPENAI_API_KEY")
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


def _counts(counts: dict[str, Any]) -> str:
    causes = ", ".join(f"{users:,} {cause}" for cause, users in counts["unusable"].items())
    text = f"{counts['usable']:,} of {counts['asked']:,} users are usable"
    return f"{text} (unusable: {causes})" if causes else text
