"""The params, metrics and tags that a run's results have in MLflow."""

from typing import Any

from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, gain_columns
from tta4sr.policy.text import Policy
from tta4sr.report.caveats import as_warning

_LONGEST_TAG = 5000


def shared_params(manifest: dict[str, Any]) -> dict[str, object]:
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


def policy_params(text: str) -> dict[str, object]:
    """Each setting is a param of its own, so that the compare view can plot metrics against it."""
    parts = Policy.parse(text).parts
    params: dict[str, object] = {"policy": text, "operator": "+".join(p.name for p in parts)}
    for number, part in enumerate(parts):
        earlier = sum(other.name == part.name for other in parts[:number])
        prefix = f"{part.name}{earlier + 1 if earlier else ''}." if len(parts) > 1 else ""
        params |= {prefix + key: value for key, value in part.settings}
        params |= {f"{prefix}weight": part.weight} if prefix else {"average": part.average}
    return params


def row_metrics(row: dict[str, Any]) -> dict[str, float]:
    metrics = dict(row)
    if "gain" in row:
        gain = Gain(**row["gain"][MAIN_METRIC])
        metrics |= gain_columns(gain)
        metrics |= {f"{m}_baseline": row["gain"][m]["baseline"] for m in (MAIN_METRIC, "hit_at_10")}
        if gain.baseline:
            metrics[f"{MAIN_METRIC}_gain_percent"] = 100 * gain.value / gain.baseline
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


def trial_params(trial: dict[str, Any]) -> dict[str, object]:
    """A trial that varies m logs its other settings as `fixed.NAME`, or each would be a further
    point on the curves of those."""
    params = policy_params(trial["policy"])
    if trial["stage"] == "m":
        for key, _ in Policy.parse(trial["policy"]).parts[0].settings:
            if key != "m":
                params[f"fixed.{key}"] = params.pop(key)
    return params | {"split": "validation", "seeds": 1}


def trial_metrics(trial: dict[str, Any]) -> dict[str, float]:
    """Prefixed, so that MLflow's charts never mix them with test metrics."""
    measured = () if trial["error"] else (MAIN_METRIC, "hit_at_10", "users", "seconds")
    return {f"validation_{key}": trial[key] for key in measured}


def caveat_tags(manifest: dict[str, Any]) -> dict[str, str]:
    """The description, which MLflow shows on a run's page, and the warnings as a column."""
    summary, notes = manifest.get("summary"), manifest["notes"]
    warnings = summary["warnings"] if summary else [*filter(None, map(as_warning, notes))]
    remarks = [note for note in notes if not (summary and as_warning(note))]
    tags = {
        "mlflow.note.content": "\n\n".join(map(_as_text, [*manifest.get("verdict", []), *remarks])),
        "tta4sr.warnings": " ".join(warnings),
    }
    return {name: text[:_LONGEST_TAG] for name, text in tags.items() if text}


def _as_text(sentence: str) -> str:
    """A description is Markdown, and a failed trial's message could hold links or tags."""
    return sentence.replace("<", "&lt;").replace("[", r"\[")
