"""Records a finished evaluation or sweep in MLflow, from its folder."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from tta4sr import storage
from tta4sr.analysis.exports import TABLES
from tta4sr.analysis.metrics import MAIN_METRIC, Gain, gain_columns
from tta4sr.analysis.run_folder import EVALUATION, REPORT, row_label
from tta4sr.policy.text import Policy
from tta4sr.tracking.tracker import Tracker


def record_run(folder: str) -> Tracker:
    """One MLflow run per policy. A sweep's are nested in a run of its own."""
    manifest = storage.read_manifest(folder, EVALUATION)
    tracker, parent = Tracker(), None
    tags = {"tta4sr.kind": manifest["kind"], "tta4sr.folder": folder}
    if "chosen" in manifest:
        parent = _record_search(tracker, manifest, tags)
        files = [storage.join(folder, name) for name in (REPORT, "policy.json", *TABLES)]
        tracker.finish(parent, files)
    if tracker.error:
        return tracker
    with tempfile.TemporaryDirectory() as scratch:
        rows = manifest["policies"]
        ranks = {row["policy"]: f"{scratch}/{n}/ranks.parquet" for n, row in enumerate(rows)}
        _split_ranks(folder, ranks)
        storage.check_unchanged(folder, EVALUATION, manifest)
        for row in rows:
            name = f"{manifest['model']['name']} {row_label(row)}"
            params = _shared_params(manifest)
            params |= _policy_params(row.get("runs_policy", row["policy"]))
            params |= {key: row[key] for key in ("policy", "keep_seen") if key in row}
            run = tracker.start(name, params, tags, parent)
            tracker.add_metrics(run, _metrics(row))
            tracker.finish(run, [storage.join(folder, EVALUATION.manifest), ranks[row["policy"]]])
    return tracker


def _record_search(tracker: Tracker, manifest: dict[str, Any], tags: dict[str, str]) -> str | None:
    """The sweep's own run, with one nested run per trial. A trial's metrics are prefixed with
    `validation_`, so that MLflow's compare view never mixes them with test metrics."""
    shared, chosen = _shared_params(manifest), manifest["chosen"]
    name = f"sweep {shared['model']} on {shared['dataset']}"
    note = {"mlflow.note.content": "\n\n".join(manifest["verdict"])}
    parent = tracker.start(name, shared | _policy_params(chosen), tags | note)
    chosen_row = next(row for row in manifest["policies"] if row["policy"] == chosen)
    tracker.add_metrics(parent, _metrics(chosen_row))
    for trial in manifest["validation"]["trials"]:
        params = shared | _policy_params(trial["policy"]) | {"split": "validation", "seeds": 1}
        params["keep_seen"] = trial.get("keep_seen", manifest["keep_seen"])
        state = {"tta4sr.kind": "trial", "tta4sr.status": trial["status"]}
        if trial["error"]:
            state["tta4sr.error"] = trial["error"][:1000]
        run = tracker.start(f"trial {trial['policy']}", params, tags | state, parent)
        if not trial["error"]:
            measured = "ndcg_at_10", "hit_at_10", "users", "seconds"
            tracker.add_metrics(run, {f"validation_{key}": trial[key] for key in measured})
        tracker.finish(run, status="FAILED" if trial["error"] else "FINISHED")
    return parent


def _shared_params(manifest: dict[str, Any]) -> dict[str, object]:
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
        "refresh_every": manifest.get("replay", {}).get("refresh_every", "no replay"),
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
    gain = Gain(**row["gain"][MAIN_METRIC]) if "gain" in row else None
    return {k: v for k, v in (row | gain_columns(gain)).items() if isinstance(v, float)}


def _split_ranks(folder: str, files: dict[str, str]) -> None:
    """Write each policy's ranks to its file, reading every shard once."""
    with ExitStack() as stack:
        writers = {}
        for shard in storage.list_files(storage.join(folder, "ranks"), ".parquet"):
            table = storage.read_table(shard)
            for policy, file in files.items():
                if policy not in writers:
                    Path(file).parent.mkdir()
                    writer = pq.ParquetWriter(file, table.schema, compression="zstd")
                    writers[policy] = stack.enter_context(writer)
                writers[policy].write_table(table.filter(pc.equal(table["policy"], policy)))
