"""Records a finished evaluation or sweep in MLflow, from its folder."""

import re
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from tta4sr import storage
from tta4sr.policy.text import Part, Policy
from tta4sr.report.run_folder import EVALUATION, REPORT, SWEEP, row_label
from tta4sr.tracking import fields
from tta4sr.tracking.redaction import redacted_manifest, redacted_report
from tta4sr.tracking.tracker import Finished, Tracker

Row = dict[str, Any]
_TRIALS = " trials"  # the suffix of their experiment, where they cannot bury other runs
_REDACTED = EVALUATION.manifest, REPORT


def record_run(folder: str, with_users: bool = False) -> Tracker:
    """One MLflow run per policy. A sweep's are nested in a run of its own.

    `with_users` adds the files that hold users' ids and events, also to runs that are there.
    """
    manifest, tracker = storage.read_manifest(folder, EVALUATION), Tracker()
    if tracker.error:
        return tracker
    with tempfile.TemporaryDirectory() as scratch:
        redacted, started = redacted_manifest(manifest), manifest.get("started", time.time())
        runs = _Runs(folder, scratch, storage.digest(manifest), redacted, started)
        storage.write_json(storage.join(scratch, EVALUATION.manifest), redacted)
        if storage.exists(report := storage.join(folder, REPORT)):
            page = redacted_report(storage.read_bytes(report).decode())
            storage.write_bytes(storage.join(scratch, REPORT), page.encode())
        rows = sorted(manifest["policies"], key=_importance, reverse=True)
        ranks = {row["policy"]: f"{scratch}/{n}/ranks.parquet" for n, row in enumerate(rows)}
        if with_users:
            _split_ranks(folder, ranks)
        storage.check_unchanged(folder, EVALUATION, manifest)
        parent = tracker.record(runs.of_sweep()) if "chosen" in manifest else None
        if with_users and parent:
            whole = [path for path in SWEEP.files_in(folder) if path in _REDACTED]
            tracker.add_files(parent, {storage.join(folder, path): "" for path in whole})
        for place, row in enumerate(reversed(rows)):
            run = tracker.record(runs.of_row(row, place), parent)
            if with_users:
                tracker.add_files(run, {ranks[row["policy"]]: ""})
    if parent and not tracker.error:
        trials = Tracker(_TRIALS)
        for place, trial in enumerate(reversed(manifest["validation"]["trials"])):
            trials.record(runs.of_trial(trial, place), parent)
        if trials.error:
            tracker.remark = f"The trials are missing from {trials.experiment!r}: {trials.error}"
    return tracker


def _importance(row: Row) -> tuple[bool, ...]:
    """MLflow lists the latest runs first, and charts only the first ten."""
    roles = row.get("roles", [row["policy"]])
    return "chosen" in roles, "none" in roles, not roles[0].endswith(" alone")


def _label(row: Row) -> str:
    label = row_label(row).removesuffix(" (chosen)")
    label = _short(label) if label == row["policy"] and "runs_policy" not in row else label
    return f"chosen: {label}" if "chosen" in row.get("roles", []) else label


def _but_for_m(text: str) -> str:
    return re.sub(r"(?<=[:,])m=\d+", "", text)


def _short(text: str) -> str:
    """One operator's settings that are not the default, or else all of them, before its name."""
    part, *others = Policy.parse(text).parts
    if others or not part.settings:
        return text
    usual, own = (str(one).partition(":")[2].split(",") for one in (Part.of(part.name, {}), part))
    return f"{','.join([pair for pair in own if pair not in usual] or own)} {part.name}"


@dataclass(frozen=True)
class _Runs:
    """MLflow cuts names short, so each begins with what sets it apart from its neighbours."""

    folder: str
    redacted: str  # the folder with the copies of `_REDACTED`
    id: str
    manifest: dict[str, Any]
    started: float

    def of_sweep(self) -> Finished:
        manifest = self.manifest
        chosen: str = manifest["chosen"]
        row = next(row for row in manifest["policies"] if row["policy"] == chosen)
        # Runs of the first release have no summary.
        choice = manifest.get("summary", {}).get("choice") or row["roles"][-1]
        decision = "keep" if chosen == "none" else "ship"
        metrics = fields.row_metrics(row)
        if latency := manifest.get("request_seconds"):
            metrics["request_ms"] = 1000 * latency["chosen"]
        run = self._run(f"#{self.id[:4]} {storage.name(self.folder)}: {decision} {choice}", "", 0)
        return replace(
            run,
            seconds=manifest.get("wall_seconds", sum(r["seconds"] for r in manifest["policies"])),
            params={**run.params, **fields.policy_params(chosen)},
            metrics=metrics,
            tags={**run.tags, "tta4sr.decision": decision, "tta4sr.choice": choice}
            | fields.caveat_tags(manifest),
            files=self._sweep_files(),
        )

    def of_row(self, row: Row, place: int) -> Finished:
        manifest = self.manifest
        name = f"{_label(row)} | {manifest['model']['name']} #{self.id[:4]}"
        run = self._run(name, f"row {row['policy']}", place)
        params = {**run.params, **fields.policy_params(row.get("runs_policy") or row["policy"])}
        params |= {key: row[key] for key in ("policy", "keep_seen") if key in row}
        metrics, tags = fields.row_metrics(row), dict(run.tags)
        if "chosen" in manifest:
            tags["tta4sr.role"] = ", ".join(row["roles"])
            for trial in manifest["validation"]["trials"]:
                if trial["policy"] == row.get("searched_policy", row["policy"]):
                    metrics |= fields.trial_metrics(trial)
                    tags["tta4sr.status"] = trial["status"]
        else:
            tags |= fields.caveat_tags(manifest)
        files = {storage.join(self.redacted, EVALUATION.manifest): ""}
        return replace(
            run, seconds=row["seconds"], params=params, metrics=metrics, tags=tags, files=files
        )

    def of_trial(self, trial: Row, place: int) -> Finished:
        run = self._run(
            f"{_short(trial['policy'])[:200]} #{self.id[:4]}", f"trial {trial['policy']}", place
        )
        keep_seen = trial.get("keep_seen", self.manifest["keep_seen"])
        tags = {"kind": "trial", "status": trial["status"], "stage": trial["stage"]}
        tags |= {"curve": "m"} if _but_for_m(trial["policy"]) in self._over_m else {}
        tags |= {"error": trial["error"][:1000]} if trial["error"] else {}
        return replace(
            run,
            seconds=trial["seconds"],
            params={**run.params, **fields.trial_params(trial), "keep_seen": keep_seen},
            metrics=fields.trial_metrics(trial),
            tags={**run.tags, **{f"tta4sr.{name}": text for name, text in tags.items()}},
            status="FAILED" if trial["error"] else "FINISHED",
        )

    @cached_property
    def _over_m(self) -> set[str]:
        trials = self.manifest["validation"]["trials"]
        return {_but_for_m(trial["policy"]) for trial in trials if trial["stage"] == "m"}

    def _run(self, name: str, key: str, place: int) -> Finished:
        """What all of a folder's runs share. Starts are a millisecond apart, to fix their order."""
        manifest = self.manifest
        tags = {"kind": manifest["kind"], "folder": self.folder, "id": self.id[:4]}
        return Finished(
            storage.digest([self.id, key]),
            name,
            self.started + place / 1000,
            0,
            fields.shared_params(manifest),
            {},
            {f"tta4sr.{name}": text for name, text in tags.items()},
            dataset=manifest["dataset"],
        )

    def _sweep_files(self) -> dict[str, str]:
        """As the folder has them, so that a download is a policy that `recommend` takes."""
        sources = dict.fromkeys(_REDACTED, self.redacted)
        return {
            storage.join(sources.get(path, self.folder), path): path.rpartition("/")[0]
            for path in SWEEP.files_in(self.folder)
            if not path.startswith(("ranks/", "logs/"))
        }


def _split_ranks(folder: str, files: dict[str, str]) -> None:
    """Write each policy's ranks to its file, reading every shard once."""
    with ExitStack() as stack:
        writers = {}
        for shard in storage.list_parts(storage.join(folder, "ranks")):
            table = storage.read_table(shard)
            for policy, file in files.items():
                if policy not in writers:
                    Path(file).parent.mkdir()
                    writer = pq.ParquetWriter(file, table.schema, compression="zstd")
                    writers[policy] = stack.enter_context(writer)
                writers[policy].write_table(table.filter(pc.equal(table["policy"], policy)))
