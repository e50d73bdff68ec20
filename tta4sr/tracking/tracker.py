"""A thin client for MLflow that survives its outages.

Results are files first. If MLflow fails, the tracker keeps the error and ignores later calls, so an
outage costs seconds and no results. MLflow itself is imported only when a Tracker is made.
"""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from tta4sr import __version__, storage

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # the default waits four minutes for a dead server
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

P = ParamSpec("P")
R = TypeVar("R")


def _unless_down(
    method: Callable[Concatenate["Tracker", P], R],
) -> Callable[Concatenate["Tracker", P], R | None]:
    """Keep the first error instead of raising it, and skip every call after it."""

    @wraps(method)
    def call(tracker: "Tracker", /, *args: P.args, **kwargs: P.kwargs) -> R | None:
        if tracker.error is None:
            try:
                return method(tracker, *args, **kwargs)
            except Exception as error:  # each store and artifact back end has errors of its own
                cause = (str(error) or repr(error)).splitlines()[0]
                tracker.error = re.sub(r"://\S*@", "://", cause)[:300]  # a URI may hold a password
        return None

    return call


class Tracker:
    """Uses MLFLOW_TRACKING_URI and MLFLOW_EXPERIMENT_NAME, or else mlflow.db and `tta4sr`."""

    def __init__(self) -> None:
        self.server = os.environ.get("MLFLOW_TRACKING_URI")
        self.uri = self.server or f"sqlite:///{storage.home() / 'mlflow.db'}"
        self.is_local = self.uri.startswith("sqlite")
        self.experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "tta4sr"
        self.error: str | None = None
        self._open()

    @_unless_down
    def _open(self) -> None:
        """Connect under a deadline, since a database's client would retry for minutes."""
        for name, value in _DEFAULTS.items():  # some are read on import
            os.environ.setdefault(name, value)
        import mlflow  # noqa: F401  (here, so that its seconds do not count against the deadline)

        logging.getLogger("mlflow").setLevel(logging.WARNING)
        seconds = float(os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"])
        contact = threading.Thread(target=self._find_experiment, daemon=True)
        contact.start()
        contact.join(None if self.is_local else seconds)
        if contact.is_alive():
            raise TimeoutError(f"MLFLOW_TRACKING_URI did not answer in {seconds:g} s")

    @_unless_down
    def _find_experiment(self) -> None:
        from mlflow import MlflowClient, MlflowException

        self.client = MlflowClient(self.uri)
        if found := self.client.get_experiment_by_name(self.experiment):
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
        tags: Mapping[str, str] | None = None,
        parent: str | None = None,
    ) -> str:
        from mlflow.entities import Param

        every_tag = {"tta4sr.version": __version__, **(tags or {})}
        if parent:
            every_tag["mlflow.parentRunId"] = parent
        run = self.client.create_run(self.experiment_id, tags=every_tag, run_name=name[:250])
        given = [Param(key, str(value)) for key, value in params.items()]
        self.client.log_batch(run.info.run_id, params=given)
        return run.info.run_id

    @_unless_down
    def add_metrics(self, run: str | None, metrics: Mapping[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self.client.log_batch(str(run), [Metric(k, v, now, step) for k, v in metrics.items()])

    @_unless_down
    def finish(self, run: str | None, files: Iterable[str] = (), status: str = "FINISHED") -> None:
        for file in files:
            with storage.local_copy(file) as path:
                self.client.log_artifact(str(run), path)
        self.client.set_terminated(str(run), status)

    @_unless_down
    def add_model(self, run: str | None, bundle: str, register_as: str | None) -> str:
        """Log a folder with a model and its policy. The package's code goes with it; no pickle."""
        import mlflow.pyfunc
        from mlflow.models import ModelSignature
        from mlflow.types import ColSpec, DataType, ParamSchema, Schema
        from mlflow.types import ParamSpec as ModelParam
        from mlflow.types.schema import Array

        ids = Array(DataType.string)
        lists = [ColSpec(ids, name, required=False) for name in ("exclude", "allow")]
        signature = ModelSignature(
            Schema([ColSpec(ids, "history"), *lists]),
            params=ParamSchema([ModelParam("top", DataType.long, 10)]),
        )
        needed = "torch", "numpy", "pyarrow", "safetensors"
        mlflow.set_tracking_uri(self.uri)
        with mlflow.start_run(run, self.experiment_id):
            return mlflow.pyfunc.log_model(
                name="recommender",
                loader_module="tta4sr.inference.pyfunc",
                data_path=bundle,
                code_paths=[str(Path(__file__).parents[1])],
                pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in needed],
                signature=signature,
                registered_model_name=register_as,
            ).model_uri

    def summary(self) -> str:
        """One line for the terminal: how to look at the runs, or why there are none."""
        if self.error:
            return f"MLflow was not updated: {self.error}"
        if self.is_local:
            return f"MLflow: mlflow ui --backend-store-uri {self.uri}"
        return f"MLflow: experiment {self.experiment!r} at MLFLOW_TRACKING_URI"
