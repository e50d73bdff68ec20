"""Steps that the commands which run on Ray share."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from rich import box
from rich.table import Table

from tta4sr import plugins, storage
from tta4sr.analysis.caveats import describe_counts
from tta4sr.analysis.metrics import MAIN_METRIC, METRICS, Gain, label
from tta4sr.analysis.results import Results, row_label
from tta4sr.backbones.card import FORMAT as MODEL
from tta4sr.backbones.card import ModelCard
from tta4sr.commands import console
from tta4sr.data.dataset import FORMAT as DATASET
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError
from tta4sr.inference.jobs import EvaluationJob, Setting, Shard, plan_shards
from tta4sr.inference.rules import NamedRules
from tta4sr.inference.stored_policy import EVIDENCE


def cluster(log_folder: str, actors: int | None) -> AbstractContextManager[None]:
    """A connection to Ray, unless 0 actors ask for the work to be done in this process."""
    if actors == 0:
        return nullcontext()
    from tta4sr.cluster import session

    return session.connected(log_folder)


def uses_gpus(actors: int | None) -> bool:
    if actors == 0:
        from tta4sr.inference.devices import best_device

        return best_device().type == "cuda"
    from tta4sr.cluster import placement

    return placement.uses_gpus()


def work_through(
    title: str, worker: str, job: object, shards: list[Shard], marks: str, actors: int | None
) -> None:
    """Run the shards that have no mark yet in `marks`, showing progress."""
    finished = set(storage.list_files(marks, ".json"))
    left = [shard for shard in shards if shard.file(marks, ".json") not in finished]
    total = sum(shard.users for shard in shards)
    done = total - sum(shard.users for shard in left)
    if done:
        console.say(f"Resuming: {len(shards) - len(left)} of {len(shards)} shards are done.")
    if not left:
        return
    with console.progress(title, total) as show:
        show(done)
        for users in _run_shards(worker, job, left, marks, actors):
            done += users
            show(done)


def _run_shards(
    worker: str, job: object, shards: list[Shard], work: str, actors: int | None
) -> Iterator[int]:
    if actors == 0:
        from tta4sr.inference.devices import best_device

        run = plugins.load(worker)(job, best_device())
        for shard in shards:
            run(shard)
            yield shard.users
        return
    from tta4sr.cluster import pool

    yield from pool.run_shards(worker, pool.Launch.of(job, work, actors, len(shards)), shards)


def with_evidence(setting: Setting, work: str, actors: int | None = None) -> Setting:
    """Index this dataset's training rows. A stored policy's own index might hold the targets."""
    index = storage.join(work, EVIDENCE)
    run: Callable[..., None] = _call_here
    if actors != 0:
        from tta4sr.cluster import pool

        setting, run = pool.Launch.of(setting, work, actors).job, pool.run_task
    if not storage.exists(index):
        run("tta4sr.evidence.build:index_dataset", setting.dataset, setting.model, index)
    return replace(setting, evidence=index)


def _call_here(path: str, *arguments: object) -> None:
    plugins.load(path)(*arguments)


def run_evaluation(job: EvaluationJob, actors: int | None) -> Results:
    dataset, card = Dataset.open(job.setting.dataset), ModelCard.open(job.setting.model)
    passes = [p for p in job.policies for _ in (job.seeds if p.is_random else [0])]
    mean_length = dataset.manifest["interactions"] / dataset.users
    share = job.setting.share(dataset.users)
    plan = storage.join(job.tallies, "plan.json")  # kept, as a rerun may find other devices
    if not storage.exists(plan):
        storage.write_json(plan, {"on_gpus": uses_gpus(actors)})
    items, on_gpus = card.manifest["items"], storage.read_json(plan)["on_gpus"]
    shards = plan_shards(dataset.users, passes, mean_length, items, share, on_gpus)
    worker = "tta4sr.inference.evaluation:Evaluator"
    work_through(f"Users ranked on {job.split}", worker, job, shards, job.tallies, actors)
    check_inputs(dataset, card, job.tallies)
    return Results.gather(job, shards)


def check_inputs(dataset: Dataset, card: ModelCard, results: str) -> None:
    """If another run has replaced an input, `results` may mix its two versions, and must go."""
    try:
        storage.check_unchanged(dataset.location, DATASET, dataset.manifest)
        storage.check_unchanged(card.location, MODEL, card.manifest)
    except InputError:
        storage.remove(results)
        raise


def describe(job: EvaluationJob, results: Results, notes: list[str]) -> dict[str, Any]:
    """The fields of metrics.json."""
    dataset, card = Dataset.open(job.setting.dataset), ModelCard.open(job.setting.model)
    keep_seen = job.setting.rules.keep_seen
    return {
        "dataset": {"name": dataset.manifest["name"], "fingerprint": dataset.fingerprint},
        "model": {
            "name": storage.name(card.location),
            "backbone": card.manifest["backbone"],
            "fingerprint": card.fingerprint,
        },
        "split": job.split,
        "seeds": list(job.seeds),
        "keep_seen": keep_seen,
        "candidates": _candidates(job.setting.rules),
        "counts": results.counts,
        "notes": [*describe_counts(results.counts, dataset, job.split, keep_seen), *notes],
        "policies": results.rows(),
        "nearest_seconds": results.nearest_seconds,
    }


def _candidates(rules: NamedRules) -> str:
    """Enough to tell runs with different lists apart."""
    lists = {"allow": rules.allow or (), "deny": rules.deny}
    given = [
        f"{name} {len(ids)} ({storage.digest(sorted(ids))})" for name, ids in lists.items() if ids
    ]
    return ", ".join(given) or "all"


def show_results(manifest: dict[str, Any]) -> None:
    """One table: each policy's metrics, and its gain over `none` with the paired interval."""
    rows, seeds = manifest["policies"], len(manifest["seeds"])
    console.say(
        f"\n{manifest['model']['name']} on {manifest['dataset']['name']}: "
        f"{manifest['counts']['users']:,} {manifest['split']} users, "
        f"{seeds} seed{'s' * (seeds > 1)}"
    )
    table = Table("policy", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    has_gains = "gain" in rows[0]
    has_similarity = any("similarity" in row for row in rows)
    headers = [label(metric) for metric in METRICS]
    headers += [f"{label(MAIN_METRIC)} gain", "95% interval"] * has_gains
    for header in [*headers, *["similarity"] * has_similarity, "seconds"]:
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        cells = [f"{row[metric]:.4f}" for metric in METRICS]
        if has_gains:
            gain = Gain(**row["gain"][MAIN_METRIC])
            cells += ["", ""] if row["policy"] == "none" else [str(gain), gain.interval]
        if has_similarity:
            cells.append(f"{row['similarity']:.4f}" if "similarity" in row else "")
        table.add_row(row_label(row), *cells, f"{row['seconds']:.1f}")
    console.show(table)
    for note in manifest["notes"]:
        console.say(note)
