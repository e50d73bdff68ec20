"""The names, params, metrics and tags that an evaluation's or a sweep's results have in MLflow."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

from tta4sr import storage
from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, gain_columns
from tta4sr.policy.text import Part, Policy
from tta4sr.report.caveats import Note
from tta4sr.report.roles import Role, row_label
from tta4sr.report.run_folder import EVALUATION, REPORT, SWEEP
from tta4sr.tracking.tracker import FinishedRun

Row = dict[str, Any]  # a policy or a trial in metrics.json
REDACTED = EVALUATION.manifest, REPORT  # the files that MLflow gets without users' ids and events
_LONGEST_TAG = 5000
# MLflow's Compare page fits six metrics, and beyond that puts values beside the wrong names.
# So a sweep's own run has only these, and its chosen row the rest.
_SWEEP_METRICS = MAIN_METRIC, f"{MAIN_METRIC}_baseline", *gain_columns(None), "request_ms"


@dataclass(frozen=True)
class FolderRuns:
    """The MLflow runs of one folder.

    MLflow cuts names short, so each begins with what sets it apart from its neighbours.
    """

    folder: str
    redacted: str  # the folder with the copies of `REDACTED`
    id: str  # a hash of the manifest
    manifest: dict[str, Any]
    started: float

    def of_sweep(self, trials_page: str | None) -> FinishedRun:
        manifest = self.manifest
        chosen: str = manifest["chosen"]
        row = next(row for row in manifest["policies"] if row["policy"] == chosen)
        choice, decision = manifest["summary"]["choice"], manifest["decision"]
        metrics = _row_metrics(row)
        if latency := manifest.get("request_seconds"):
            metrics["request_ms"] = 1000 * latency["chosen"]
        run = self._run(f"#{self.id[:4]} {storage.name(self.folder)}: {decision} {choice}", "", 0)
        where = quote(f"tags.`tta4sr.id` = '{self.id[:4]}'")
        links = [f"[This sweep's trials]({trials_page}&searchFilter={where})"] * bool(trials_page)
        return replace(
            run,
            seconds=manifest["wall_seconds"],
            params={**run.params, **_policy_params(chosen)},
            metrics={name: metrics[name] for name in _SWEEP_METRICS if name in metrics},
            tags={**run.tags, "tta4sr.decision": decision, "tta4sr.choice": choice}
            | _caveat_tags(manifest, *links),
            files=self._sweep_files(),
        )

    def of_row(self, row: Row, order: int) -> FinishedRun:
        manifest = self.manifest
        name = f"{_label(row)} | {manifest['model']['name']} #{self.id[:4]}"
        run = self._run(name, f"row {row['policy']}", order)
        params = {**run.params, **_policy_params(row.get("runs_policy") or row["policy"])}
        params |= {key: row[key] for key in ("policy", "keep_seen")}
        metrics, tags = _row_metrics(row), dict(run.tags)
        if "chosen" in manifest:
            tags["tta4sr.role"] = ", ".join(row["roles"])
            for trial in manifest["validation"]["trials"]:
                if trial["policy"] == row.get("searched_policy", row["policy"]):
                    metrics |= _trial_metrics(trial)
                    tags["tta4sr.status"] = trial["status"]
            for finalist in manifest["validation"].get("finalists", []):
                if finalist["role"] in row["roles"]:
                    metrics[f"choice_{MAIN_METRIC}"] = finalist[MAIN_METRIC]
        else:
            tags |= _caveat_tags(manifest)
        files = {storage.join(self.redacted, EVALUATION.manifest): ""}
        return replace(
            run, seconds=row["seconds"], params=params, metrics=metrics, tags=tags, files=files
        )

    def of_trial(self, trial: Row, order: int) -> FinishedRun:
        run = self._run(
            f"{_short(trial['policy'])[:200]} #{self.id[:4]}", f"trial {trial['policy']}", order
        )
        tags = {"kind": "trial", "status": trial["status"], "stage": trial["stage"]}
        tags |= {"curve": "m"} if _without_m(trial["policy"]) in self._varied_in_m else {}
        tags |= {"error": trial["error"][:1000]} if trial["error"] else {}
        return replace(
            run,
            seconds=trial["seconds"],
            params={**run.params, **_trial_params(trial), "keep_seen": trial["keep_seen"]},
            metrics=_trial_metrics(trial),
            tags={**run.tags, **{f"tta4sr.{name}": text for name, text in tags.items()}},
            status="FAILED" if trial["error"] else "FINISHED",
        )

    @cached_property
    def _varied_in_m(self) -> set[str]:
        trials = self.manifest["validation"]["trials"]
        return {_without_m(trial["policy"]) for trial in trials if trial["stage"] == "m"}

    def _run(self, name: str, key: str, order: int) -> FinishedRun:
        """What all of a folder's runs share. Starts are a millisecond apart, to fix their order."""
        manifest = self.manifest
        tags = {"kind": manifest["kind"], "folder": self.folder, "id": self.id[:4]}
        return FinishedRun(
            storage.digest([self.id, key]),
            name,
            self.started + order / 1000,
            0,
            _shared_params(manifest),
            {},
            {f"tta4sr.{name}": text for name, text in tags.items()},
            dataset=manifest["dataset"],
        )

    def _sweep_files(self) -> dict[str, str]:
        """As the folder has them, so that a download is a policy that `recommend` takes."""
        sources = dict.fromkeys(REDACTED, self.redacted)
        return {
            storage.join(sources.get(path, self.folder), path): path.rpartition("/")[0]
            for path in SWEEP.files_in(self.folder)
            if not path.startswith(("ranks/", "logs/"))
        }


def _label(row: Row) -> str:
    label = row_label(row).removesuffix(" (chosen)")
    label = _short(label) if label == row["policy"] and "runs_policy" not in row else label
    return f"chosen: {label}" if Role.CHOSEN in row.get("roles", []) else label


def _without_m(text: str) -> str:
    """Policy text without its number of views."""
    return re.sub(r"(?<=[:,])m=\d+", "", text)


def _short(text: str) -> str:
    """One operator's name, and the values of its settings that are not the default, or else of all.
    Only the first value goes without its key, as in `tmask_r 0.3 m=5`."""
    part, *others = Policy.parse(text).parts
    if others or not part.settings:
        return text
    usual, own = (str(one).partition(":")[2].split(",") for one in (Part.of(part.name, {}), part))
    first = own[0].partition("=")[0] + "="
    values = (pair.removeprefix(first) for pair in [p for p in own if p not in usual] or own)
    return " ".join([part.name.rpartition(".")[2], *values])


def _shared_params(manifest: dict[str, Any]) -> dict[str, object]:
    return {
        "dataset": manifest["dataset"]["name"],
        "dataset_fingerprint": manifest["dataset"]["fingerprint"],
        "model": manifest["model"]["name"],
        "model_fingerprint": manifest["model"]["fingerprint"],
        "backbone": manifest["model"]["backbone"],
        "split": manifest["split"],
        "seeds": len(manifest["seeds"]),
        "baseline": manifest["baseline"],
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


def _row_metrics(row: dict[str, Any]) -> dict[str, float]:
    metrics = row | {f"{MAIN_METRIC}_sd": row.get("sd", {}).get(MAIN_METRIC)}
    if "gain" in row:
        gain = Gain(**row["gain"][MAIN_METRIC])
        metrics |= gain_columns(gain)
        metrics |= {f"{m}_baseline": row["gain"][m]["baseline"] for m in (MAIN_METRIC, "hit_at_10")}
        if gain.baseline:
            metrics[f"{MAIN_METRIC}_gain_percent"] = 100 * gain.value / gain.baseline
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


def _trial_params(trial: dict[str, Any]) -> dict[str, object]:
    """A trial that varies m logs its other settings as `fixed.NAME`, or each would be a further
    point on the curves of those."""
    params = _policy_params(trial["policy"])
    if trial["stage"] == "m":
        for key, _ in Policy.parse(trial["policy"]).parts[0].settings:
            if key != "m":
                params[f"fixed.{key}"] = params.pop(key)
    return params | {"split": "validation", "seeds": 1}


def _trial_metrics(trial: dict[str, Any]) -> dict[str, float]:
    """Prefixed, so that MLflow's charts never mix them with test metrics."""
    measured = () if trial["error"] else (MAIN_METRIC, "hit_at_10", "users", "seconds")
    return {f"validation_{key}": trial[key] for key in measured}


def _caveat_tags(manifest: dict[str, Any], *links: str) -> dict[str, str]:
    """The description, which MLflow shows on a run's page, and the warnings as a column."""
    summary, notes = manifest.get("summary", {}), [*map(Note.parse, manifest["notes"])]
    warnings = summary.get("warnings", [note.text for note in notes if note.is_warning])
    remarks = [str(note) for note in notes if note.text not in manifest.get("verdict", [])]
    sentences = [*map(_as_text, [*manifest.get("verdict", []), *remarks])]
    tags = {
        "mlflow.note.content": "\n\n".join([*sentences[:2], *links, *sentences[2:]]),
        "tta4sr.warnings": " ".join(warnings),
    }
    return {name: text[:_LONGEST_TAG] for name, text in tags.items() if text}


def _as_text(sentence: str) -> str:
    """A description is Markdown, and a failed trial's message could hold links or tags."""
    return sentence.replace("<", "&lt;").replace("[", r"\[")
