"""A thin client for MLflow that survives its outages.

Results are files first. If MLflow fails, the tracker keeps the error and ignores later calls, so an
outage costs seconds and no results. MLflow itself is imported only when a Tracker is made.
"""

import logging
import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar
from urllib.parse import quote, unquote

from tta4sr import __version__, storage

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # the default waits four minutes for a dead server
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

NO_TELEMETRY = "MLFLOW_DISABLE_TELEMETRY=true"  # before every `mlflow` command that we print
SERVED = "served"  # the alias of a registered model's version that servers load
_RESULT = "tta4sr.result"  # a tag that is the same whenever the same result is recorded

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class FinishedRun:
    """A piece of work that is over, as one MLflow run."""

    result: str  # identifies it, so that it is recorded only once
    name: str
    started: float  # in seconds since 1970
    seconds: float
    params: Mapping[str, object]
    metrics: Mapping[str, float]
    tags: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)  # each location -> its artifact folder
    dataset: Mapping[str, str] | None = None  # its `name` and `fingerprint`
    status: str = "FINISHED"


@contextmanager
def _quietly() -> Iterator[None]:
    """Import MLflow with our settings, and hide its notices in the block."""
    for name, value in _DEFAULTS.items():  # some are read on import; a command's end undoes them
        os.environ.setdefault(name, value)
    import mlflow  # noqa: F401  (it sets its logger's level on import, which must come first)

    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def _unless_down(
    method: Callable[Concatenate["Tracker", P], R],
) -> Callable[Concatenate["Tracker", P], R | None]:
    """Keep the first error instead of raising it, and skip every call after it."""

    @wraps(method)
    def call(tracker: "Tracker", /, *args: P.args, **kwargs: P.kwargs) -> R | None:
        if tracker.error is None:
            try:
                with _quietly():
                    return method(tracker, *args, **kwargs)
            except Exception as error:  # each store and artifact back end has errors of its own
                cause = (str(error) or repr(error)).splitlines()[0]
                tracker.error = _without_password(cause)[:300]
        return None

    return call


class Tracker:
    """Uses MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME, or else mlflow.db and `tta4sr`."""

    def __init__(self, suffix: str = "") -> None:
        """`suffix` is added to the experiment's name."""
        self.server = os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = self.server or f"sqlite:///{quote(str(storage.home() / 'mlflow.db'))}"
        self.is_local = self.uri.startswith("sqlite")
        self.experiment = (os.environ.get("MLFLOW_EXPERIMENT_NAME") or "tta4sr") + suffix
        if self.uri.startswith("databricks") and not self.experiment.startswith("/"):
            self.experiment = f"/Shared/{self.experiment}"  # there a name is a workspace path
        self.error: str | None = None
        self.remark: str | None = None  # on something lesser that could not be recorded
        self._open()

    @_unless_down
    def _open(self) -> None:
        if self.is_local:
            _check_writable(Path(unquote(self.uri.partition("///")[2].partition("?")[0])))
            # In a thread, out of the reach of Ctrl-C: a store that is half created stays broken.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(self._find_experiment).result()
            return
        # Under a deadline, since a database's client would retry for minutes.
        seconds = float(os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"])
        contact = threading.Thread(target=self._find_experiment, daemon=True)
        contact.start()
        contact.join(seconds)
        if contact.is_alive():
            raise TimeoutError(f"MLFLOW_TRACKING_URI did not answer in {seconds:g} s")

    @_unless_down
    def _find_experiment(self) -> None:
        from mlflow import MlflowClient, MlflowException

        self.client = MlflowClient(self.uri)
        if found := self.client.get_experiment_by_name(self.experiment):
            if found.lifecycle_stage == "deleted":
                raise LookupError(
                    f"the experiment {self.experiment!r} was deleted; set MLFLOW_EXPERIMENT_NAME "
                    f"to another, or run `{NO_TELEMETRY} mlflow experiments restore -x "
                    f"{found.experiment_id}`"
                )
            self.experiment_id = found.experiment_id
            return
        # A local store would otherwise keep artifacts wherever the command happened to run.
        artifacts = (storage.home() / "mlruns").as_uri() if self.is_local else None
        kind = {"mlflow.experimentKind": "custom_model_development"}  # the UI opens on its runs
        try:
            self.experiment_id = self.client.create_experiment(self.experiment, artifacts, kind)
        except MlflowException:
            if not (found := self.client.get_experiment_by_name(self.experiment)):
                raise
            self.experiment_id = found.experiment_id  # another job has just created it

    @_unless_down
    def start(
        self,
        name: str,
        params: Mapping[str, object],
        tags: Mapping[str, str],
        started: float | None = None,
    ) -> str:
        from mlflow.entities import Param

        every_tag, at = {"tta4sr.version": __version__, **tags}, _milliseconds(started)
        run = self.client.create_run(self.experiment_id, at, every_tag, name[:250])
        given = [Param(key, str(value)) for key, value in params.items()]
        self.client.log_batch(run.info.run_id, params=given)
        return run.info.run_id

    @_unless_down
    def add_dataset(self, run: str | None, dataset: Mapping[str, str]) -> None:
        from mlflow.entities import Dataset, DatasetInput

        data = Dataset(dataset["name"], dataset["fingerprint"], "tta4sr", "{}")
        self.client.log_inputs(str(run), [DatasetInput(data, [])])

    @_unless_down
    def add_metrics(self, run: str | None, metrics: Mapping[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self.client.log_batch(str(run), [Metric(k, v, now, step) for k, v in metrics.items()])

    @_unless_down
    def extend_curves(self, run: str | None, points: Mapping[int, Mapping[str, float]]) -> None:
        """`points` go by their time in milliseconds. Those that the run has already are skipped."""
        from mlflow.entities import Metric

        name = next(name for point in points.values() for name in point)
        logged = {metric.timestamp for metric in self.client.get_metric_history(str(run), name)}
        for step, (at, point) in enumerate(points.items()):
            if at not in logged:
                self.client.log_batch(str(run), [Metric(k, v, at, step) for k, v in point.items()])

    @_unless_down
    def add_files(self, run: str | None, files: Mapping[str, str]) -> None:
        """`files` maps each location to its artifact folder."""
        for file, folder in files.items():
            with storage.local_copy(file) as path:
                self.client.log_artifact(str(run), path, folder or None)

    @_unless_down
    def finish(
        self,
        run: str | None,
        status: str = "FINISHED",
        result: str | None = None,
        ended: float | None = None,
    ) -> None:
        """With `result`, `find` will give this run from now on."""
        self.client.set_terminated(str(run), status, _milliseconds(ended))
        if result:
            self.client.set_tag(str(run), _RESULT, result)

    @_unless_down
    def find(self, result: str) -> str | None:
        """The run that holds this result whole. One that an outage cut short is deleted."""
        runs = self.client.search_runs([self.experiment_id], f"tags.`{_RESULT}` = '{result}'")
        for run in runs:
            if run.info.status != "RUNNING":
                return run.info.run_id
            self.client.delete_run(run.info.run_id)
        return None

    @_unless_down
    def record(self, work: FinishedRun, parent: str | None = None) -> str | None:
        if run := self.find(work.result):
            return run
        tags = {**work.tags, _RESULT: work.result}
        tags |= {"mlflow.parentRunId": parent} if parent else {}
        if not (run := self.start(work.name, work.params, tags, work.started)):
            return None
        if work.dataset:
            self.add_dataset(run, work.dataset)
        self.add_files(run, work.files)
        self.add_metrics(run, work.metrics)
        self.finish(run, work.status, ended=work.started + work.seconds)
        return run

    @_unless_down
    def add_model(self, run: str | None, bundle: str, example: list[str], name: str | None) -> str:
        """Log a folder with a model and its policy. With `name`, test it and then register it."""
        from tta4sr.tracking import models

        model_id = models.log_model(self.client, str(run), bundle, example)
        if name:
            models.smoke_test(self.client, model_id, example)
            models.register(self.client, str(run), model_id, name, SERVED)
        return f"models:/{model_id}"

    def close(self, run: str | None) -> None:
        """Finish a run. After an error it is marked as failed, if MLflow can still be told."""
        error, self.error = self.error, None
        if run:
            self.finish(run, "FAILED" if error else "FINISHED")
        self.error = error or self.error

    @property
    def page(self) -> str:
        """The table of the experiment's runs, as a link from any page of MLflow."""
        return f"#/experiments/{self.experiment_id}/runs?workflowType=machine_learning"

    def summary(self) -> str:
        """For the terminal: how to look at the runs, or why there are none."""
        if self.error:
            return f"MLflow was not updated: {self.error}"
        page = f"/{self.page}"
        if self.is_local:
            command = shlex.join(["mlflow", "ui", "--backend-store-uri", self.uri])
            return (
                f"MLflow: http://127.0.0.1:5000{page}, after\n  {NO_TELEMETRY} \\\n      {command}"
            )
        if self.uri.startswith("http"):
            return f"MLflow: {_without_password(self.uri).rstrip('/')}{page}"
        return f"MLflow: experiment {self.experiment!r} at MLFLOW_TRACKING_URI"


def _check_writable(database: Path) -> None:
    """MLflow would retry for 100 seconds. SQLite writes a journal beside the file too."""
    nearest = next(folder for folder in database.absolute().parents if folder.exists())
    for path in nearest, database:
        if path.exists() and not os.access(path, os.W_OK):
            raise PermissionError(f"{path} is read-only; set MLFLOW_TRACKING_URI to another store")


def _without_password(text: str) -> str:
    return re.sub(r"://\S*@", "://", text)


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)
