"""`tta4sr log`: a finished RUN folder into MLflow."""

import tempfile
from typing import TYPE_CHECKING, Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from tta4sr import storage
from tta4sr.analysis.exports import TABLES
from tta4sr.analysis.results import EVALUATION, REPORT, row_label
from tta4sr.augment.policy import Policy
from tta4sr.backbones.card import FORMAT as MODEL
from tta4sr.backbones.card import ModelCard
from tta4sr.commands import console
from tta4sr.commands.arguments import Location, command
from tta4sr.commands.log_training import record_training
from tta4sr.errors import InputError

if TYPE_CHECKING:
    from tta4sr.tracking import Tracker


@command
def log_run(
    run: Annotated[Location, Field(description="A folder from `eval`, `sweep` or `train`.")],
) -> None:
    """Record a finished run in MLflow, such as one that ended while the server was down."""
    folder = storage.resolve_input(run)
    is_model = storage.exists(storage.join(folder, MODEL.manifest))
    tracker = record_training(ModelCard.open(folder)) if is_model else _record(folder)
    if tracker.error:
        raise InputError(tracker.summary())
    console.say(tracker.summary())


def record(folder: str) -> None:
    """Log a run that has just been published."""
    report(_record(folder), folder)


def report(tracker: "Tracker", folder: str) -> None:
    """A failure is only a warning: the files are safe."""
    if tracker.error:
        console.warn(f"{tracker.summary()}. The results are safe; later run: tta4sr log {folder}")
    else:
        console.say(tracker.summary())


def _record(folder: str) -> "Tracker":
    manifest = storage.read_manifest(folder, EVALUATION)

    from tta4sr.tracking import Tracker

    tracker = Tracker()
    tags = {"tta4sr.kind": manifest["kind"], "tta4sr.folder": folder}
    parent = None
    if "chosen" in manifest:
        parent = _record_search(tracker, manifest, tags)
        tracker.finish(
            parent, [storage.join(folder, name) for name in (REPORT, "policy.json", *TABLES)]
        )
    for row in manifest["policies"]:
        name = f"{manifest['model']['name']} {row_label(row)}"
        run = tracker.start(name, _shared(manifest) | _policy_params(row["policy"]), tags, parent)
        tracker.log(run, _metrics(row))
        with tempfile.TemporaryDirectory() as scratch:
            ranks = storage.join(scratch, "ranks.parquet")
            if not tracker.error:
                storage.write_table(ranks, _ranks_of(folder, row["policy"]))
                storage.check_unchanged(folder, EVALUATION, manifest)
            tracker.finish(run, [storage.join(folder, EVALUATION.manifest), ranks])
    return tracker


def _record_search(
    tracker: "Tracker", manifest: dict[str, Any], tags: dict[str, str]
) -> str | None:
    """The sweep's own run, with one nested run per trial. Their metrics are named apart from the
    test's, so that the compare view never sets one against the other."""
    shared, chosen = _shared(manifest), manifest["chosen"]
    name = f"sweep {shared['model']} on {shared['dataset']}"
    note = {"mlflow.note.content": "\n\n".join(manifest["verdict"])}
    parent = tracker.start(name, shared | _policy_params(chosen), tags | note)
    tracker.log(parent, _metrics(next(r for r in manifest["policies"] if r["policy"] == chosen)))
    for trial in manifest["validation"]["trials"]:
        params = shared | _policy_params(trial["policy"]) | {"split": "validation", "seeds": 1}
        state = {"tta4sr.kind": "trial", "tta4sr.status": trial["status"]}
        if trial["error"]:
            state["tta4sr.error"] = trial["error"][:1000]
        run = tracker.start(f"trial {trial['policy']}", params, tags | state, parent)
        if not trial["error"]:
            measured = "ndcg_at_10", "hit_at_10", "users", "seconds"
            tracker.log(run, {f"validation_{key}": trial[key] for key in measured})
        tracker.finish(run, status="FAILED" if trial["error"] else "FINISHED")
    return parent


def _shared(manifest: dict[str, Any]) -> dict[str, object]:
    return {
        "dataset": manifest["dataset"]["name"],
        "dataset_fingerprint": manifest["dataset"]["fingerprint"],
        "model": manifest["model"]["name"],
        "model_fingerprint": manifest["model"]["fingerprint"],
        "backbone": manifest["model"]["backbone"],
        "split": manifest["split"],
        "seeds": len(manifest["seeds"]),
        "keep_seen": manifest["keep_seen"],
        "candidates": manifest["candidates"],
        "precision": manifest.get("precision", "fp32"),
        "max_users": manifest.get("max_users") or "all",
        "keys": manifest.get("keys", {}).get("label", "none"),
    }


def _policy_params(text: str) -> dict[str, object]:
    """Each setting is a param of its own, so that the compare view can plot metrics against it."""
    parts = Policy.parse(text).parts
    params: dict[str, object] = {"policy": text, "operator": "+".join(p.name for p in parts)}
    for number, part in enumerate(parts):
        earlier = sum(other.name == part.name for other in parts[:number])
        prefix = f"{part.name}{earlier + 1 if earlier else ''}." if len(parts) > 1 else ""
        params |= {prefix + key: value for key, value in part.settings}
        params |= {f"{prefix}weight": part.weight} if prefix else {"average": part.average}
    return params


def _metrics(row: dict[str, Any]) -> dict[str, float]:
    metrics = {key: value for key, value in row.items() if isinstance(value, float)}
    if gain := row.get("gain", {}).get("ndcg_at_10"):
        name = "ndcg_at_10_gain"
        metrics |= {name: gain["value"], f"{name}_low": gain["low"], f"{name}_high": gain["high"]}
    return metrics


def _ranks_of(folder: str, policy: str) -> pa.Table:
    files = storage.list_files(storage.join(folder, "ranks"), ".parquet")
    tables = map(storage.read_table, files)
    return pa.concat_tables(table.filter(pc.equal(table["policy"], policy)) for table in tables)
