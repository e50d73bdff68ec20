"""Records evaluations, sweeps, trainings, the watch and the paper's tables in MLflow.

More people can read MLflow than a run's folder, so users' ids and events are taken out of the files
that go there. That has to work for the files of every release, since `tta4sr log` takes old ones.
"""

import re
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.errors import InputError
from tta4sr.paper.tables import Sheet, records
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.watch import Watch
from tta4sr.report.roles import ALONE, Role
from tta4sr.report.run_folder import EVALUATION, REPORT, SWEEP
from tta4sr.tracking.fields import REDACTED, FolderRuns, Row
from tta4sr.tracking.tracker import FinishedRun, Tracker
from tta4sr.training.job import Point, Recipe, best, read_curve

_TRIALS = " trials"  # the suffix of their experiment, where they cannot bury other runs
_TABLE_PARAMS = "model", "method", "policy", "ranked_users", "origin", "keys"

_PRIVATE_FIELDS = "examples", "drop_user"
_NAMES_A_USER = "--drop-user"  # in a command, or as the remedy of a warning
_LEFT_OUT = "Left out of MLflow, since it is about one user. The run's own folder has it."
_EXAMPLE = re.compile(r'<div class="lists">.*?\n</div>', re.DOTALL)
_PASSAGE = re.compile(r"<(pre|p|li)\b.*?</\1>", re.DOTALL)


def record_run(folder: str, with_users: bool = False) -> Tracker:
    """One MLflow run per policy. A sweep's are nested in a run of its own.

    `with_users` adds the files that hold users' ids and events, also to runs that are there.
    """
    manifest, tracker = storage.read_manifest(folder, EVALUATION), Tracker()
    if tracker.error:
        return tracker
    with tempfile.TemporaryDirectory() as scratch:
        # Not migrated, so that every release gives a folder the same id, and records it once.
        as_stored = storage.read_json(storage.join(folder, EVALUATION.manifest))
        id, started = storage.digest(as_stored), manifest["started"] or time.time()
        runs = FolderRuns(folder, scratch, id, redacted_manifest(manifest), started)
        storage.write_json(storage.join(scratch, EVALUATION.manifest), redacted_manifest(as_stored))
        if storage.exists(report := storage.join(folder, REPORT)):
            page = _redacted_report(storage.read_bytes(report).decode())
            storage.write_bytes(storage.join(scratch, REPORT), page.encode())
        rows = sorted(manifest["policies"], key=_importance, reverse=True)
        ranks = {row["policy"]: f"{scratch}/{n}/ranks.parquet" for n, row in enumerate(rows)}
        if with_users:
            _split_ranks(folder, ranks)
        storage.check_unchanged(folder, EVALUATION, manifest)
        trials = Tracker(_TRIALS) if "chosen" in manifest else None
        trials_page = trials.page if trials and not trials.error else None
        parent = tracker.record(runs.of_sweep(trials_page)) if trials else None
        if with_users and parent:
            whole = [path for path in SWEEP.files_in(folder) if path in REDACTED]
            tracker.add_files(parent, {storage.join(folder, path): "" for path in whole})
        for order, row in enumerate(reversed(rows)):
            run = tracker.record(runs.of_row(row, order), parent)
            if with_users:
                tracker.add_files(run, {ranks[row["policy"]]: ""})
    if trials and not tracker.error:
        for order, trial in enumerate(reversed(manifest["validation"]["trials"])):
            trials.record(runs.of_trial(trial, order), parent)
        if trials.error:
            tracker.remark = f"The trials are missing from {trials.experiment!r}: {trials.error}"
    return tracker


def _importance(row: Row) -> tuple[bool, ...]:
    """MLflow lists the latest runs first, and charts only the first ten."""
    roles = row.get("roles", [row["policy"]])
    return Role.CHOSEN in roles, Role.NONE in roles, not roles[0].endswith(ALONE)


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


def redacted_manifest(value: Any) -> Any:
    """A metrics.json or model.json, or any part of one."""
    if isinstance(value, dict):
        return {
            key: [] if key in _PRIVATE_FIELDS else redacted_manifest(one)
            for key, one in value.items()
        }
    if isinstance(value, list):
        return list(map(redacted_manifest, value))
    return _LEFT_OUT if isinstance(value, str) and _NAMES_A_USER in value else value


def _redacted_report(html: str) -> str:
    """Edits the page, since today's template cannot render the metrics of an older release."""

    def passage(found: re.Match[str]) -> str:
        return f"<{found[1]}>{_LEFT_OUT}</{found[1]}>" if _NAMES_A_USER in found[0] else found[0]

    return _PASSAGE.sub(passage, _EXAMPLE.sub(f'<p class="note">{_LEFT_OUT}</p>', html))


class TrainingRun:
    """A training's run, to which epochs are added as they end."""

    def __init__(
        self,
        out: str,
        recipe: Recipe,
        params: Mapping[str, object],
        dataset: Mapping[str, str],  # its `name` and `fingerprint`
        tracker: Tracker | None = None,
        started: float | None = None,
    ) -> None:
        options = recipe.as_flags() | {**params, "out": out}
        self.tracker, name = tracker or Tracker(), f"train {storage.name(out)}"
        self.run = self.tracker.start(name, options, {"tta4sr.command": "train"}, started)
        self.tracker.add_dataset(self.run, dataset)
        self.recorded = 0

    def add_epochs(self, curve: list[Point]) -> None:
        """Record the epochs that are new since the last call."""
        for point in curve[self.recorded :]:
            metrics = {"loss": point.loss, "epoch_seconds": point.seconds}
            if point.ndcg_at_10 is not None:
                metrics["validation_ndcg_at_10"] = point.ndcg_at_10
            self.tracker.add_metrics(self.run, metrics, point.epoch)
        self.recorded = max(self.recorded, len(curve))

    def finish(self, curve: list[Point], status: str = "FINISHED") -> Tracker:
        self.add_epochs(curve)
        if top := best(curve):
            metrics = {"best_epoch": top.epoch, "best_validation_ndcg_at_10": top.ndcg_at_10 or 0}
            self.tracker.add_metrics(self.run, metrics)
        self.tracker.finish(self.run, status, _training_id(curve) if status == "FINISHED" else None)
        return self.tracker


def record_training(card: ModelCard) -> Tracker:
    """Record a finished training from its model's folder, unless it is there already."""
    trained = card.manifest["trained_on"]
    if "recipe" not in trained:
        raise InputError(f"{card.location} was imported, so it has no training run to record")
    params = {"workers": trained["workers"], "dataset_fingerprint": trained["dataset"]}
    tracker, curve = Tracker(), read_curve(card.location)
    if tracker.find(_training_id(curve)):
        return tracker
    started = time.time() - sum(point.seconds for point in curve)
    dataset = dict.fromkeys(["name", "fingerprint"], str(trained["dataset"]))  # no name is kept
    run = TrainingRun(card.location, Recipe(**trained["recipe"]), params, dataset, tracker, started)
    return run.finish(curve)


def _training_id(curve: list[Point]) -> str:
    """Its timings tell a training from any other."""
    return storage.digest([(point.loss, point.seconds) for point in curve])


def record_watch(stored: StoredPolicy, watch: Watch, out: str) -> Tracker:
    """One run for all the refreshes of a policy, with a point for each, at the log's own time."""
    tracker, params = Tracker(), {"policy": str(stored.policy)}
    id, name = storage.digest([stored.sweep, params]), f"watch {storage.name(out)}"
    tags = {"tta4sr.command": "refresh"}
    run = tracker.record(FinishedRun(id, name, time.time(), 0, params, {}, tags))
    points = {
        one.until // 10**6: {
            "watched_ndcg_at_10": one.ndcg_at_10,
            "judged_ndcg_at_10": watch.judged_ndcg_at_10,
            "bestsellers_ndcg_at_10": one.bestsellers_ndcg_at_10,
            "watched_requests": one.requests,
        }
        for one in watch.record
    }
    tracker.extend_curves(run, points)
    return tracker


def record_tables(written: list[tuple[Sheet, list[str]]]) -> Tracker:
    """A run per table of `reproduce` with its files, and a nested run per measured row.

    A table collects work from many commands, so these runs have no duration.
    """
    tracker, tags, now = Tracker(), {"tta4sr.kind": "reproduction"}, time.time()
    for sheet, files in written:
        shared, rows = {"table": sheet.name, "dataset": sheet.dataset}, records(sheet)
        table, name = storage.digest([files, rows]), f"{sheet.name} on {sheet.dataset}"
        artifacts = dict.fromkeys(files, "")
        parent = tracker.record(FinishedRun(table, name, now, 0, shared, {}, tags, artifacts))
        for number, (line, row) in enumerate(zip(sheet.lines, rows, strict=True)):
            if line.ours and not line.is_improvement:  # its percentages would look like metrics
                params = shared | {key: row[key] for key in _TABLE_PARAMS}
                metrics = {key: value for key, value in row.items() if isinstance(value, float)}
                name = f"{line.group} {line.method}".strip()
                run = FinishedRun(f"{table}-{number}", name, now, 0, params, metrics, tags)
                tracker.record(run, parent)
    return tracker
