"""Logs a model with its policy as a pyfunc model: its files and their code, and no pickle.

Only MLflow's client is used. `mlflow.pyfunc.log_model` would take over the caller's active run,
experiment and tracking URI.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
from mlflow import MlflowClient, MlflowException
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array

from tta4sr import kernels, storage
from tta4sr.backbones.card import ONNX, ModelCard
from tta4sr.core import environment
from tta4sr.core.plugins import files_to_ship, is_import_path, package_files
from tta4sr.errors import InputError
from tta4sr.policy.stored import StoredPolicy

_REQUIREMENTS = "torch", "numpy", "pyarrow", "safetensors", "pydantic"
_OPTIONAL = "exclude", "allow", "times", "kinds", "now"  # arguments of `Recommender.recommend`
_NO_ONNX_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
# AnyType lets numbers and nulls through, so that the Recommender decides on them as in process.
_SIGNATURE = ModelSignature(
    Schema([ColSpec(AnyType(), name, name == "history") for name in ("history", *_OPTIONAL)]),
    Schema(
        [
            ColSpec(Array(DataType.string), "items"),
            ColSpec(Array(DataType.double), "scores"),
            ColSpec(DataType.boolean, "fallback"),
            ColSpec(DataType.long, "unknown"),
        ]
    ),
    ParamSchema([ParamSpec("top", DataType.long, 10)]),
)


def log_model(client: MlflowClient, run_id: str, bundle: str, example: list[str]) -> str:
    """`bundle` is a folder with the model and its policy, and `example` a history. Gives the id."""
    import pandas as pd

    backbone = ModelCard.open(storage.join(bundle, "model")).manifest["backbone"]
    names = [backbone, *(part.name for part in StoredPolicy.read(bundle).parts)]
    needed = _REQUIREMENTS + (("onnx", "onnxruntime") if backbone == ONNX else ())
    run = client.get_run(run_id)
    logged = client.create_logged_model(
        run.info.experiment_id, "recommender", run_id, params=run.data.params
    )
    # Or MLflow would add the working folder's pyproject.toml and uv.lock, which may hold tokens.
    with (
        TemporaryDirectory() as scratch,
        environment.overridden({"MLFLOW_UV_AUTO_DETECT": "false"}),
    ):
        folder, model_id = Path(scratch, "model"), logged.model_id
        mlflow.pyfunc.save_model(
            folder,
            loader_module="tta4sr.inference.pyfunc",
            data_path=bundle,
            code_paths=_copies_of_code(names, Path(scratch, "code")),
            mlflow_model=Model(
                logged.artifact_location, run_id, model_uuid=model_id, model_id=model_id
            ),
            pip_requirements=[*map(_pinned, needed), f"numba=={kernels.NUMBA}.*"],
            signature=_SIGNATURE,
            input_example=pd.DataFrame({"history": [example]}),
        )
        client.log_model_artifacts(model_id, str(folder))
    client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
    client.finalize_logged_model(model_id, "READY")
    return model_id


def smoke_test(client: MlflowClient, model_id: str, example: list[str]) -> None:
    """Raise unless the logged model loads in a new process, as in a server, and gives a list."""
    request = json.dumps({"dataframe_records": [{"history": example}, {"history": []}]})
    with TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        # -P hides the working folder, which a server lacks. The download goes into TMPDIR.
        command = [sys.executable, "-P", "-m", "mlflow", "models", "predict", "--env-manager=local"]
        command += [f"--model-uri=models:/{model_id}", f"--output-path={answer}"]
        variables = _NO_ONNX_TELEMETRY | dict(os.environ)
        variables |= {"MLFLOW_TRACKING_URI": client.tracking_uri, "TMPDIR": scratch}
        done = subprocess.run(command, input=request, env=variables, capture_output=True, text=True)
        if done.returncode:
            cause = (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
        elif not any(found["items"] for found in json.loads(answer.read_text())["predictions"]):
            cause = "its lists are empty"
        else:
            return
    client.finalize_logged_model(model_id, "FAILED")
    raise InputError(f"the logged model failed its smoke test, and was not registered: {cause}")


def register(client: MlflowClient, run_id: str, model_id: str, name: str, alias: str) -> None:
    """Add a version, and move the alias to it."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if "ALREADY_EXISTS" not in error.error_code:
            raise
    # A database's registry looks the model up in the default store, whatever the client's is.
    with environment.overridden({"MLFLOW_TRACKING_URI": client.tracking_uri}):
        added = client.create_model_version(name, f"models:/{model_id}", run_id, model_id=model_id)
    client.set_registered_model_alias(name, alias, added.version)


def _pinned(module: str) -> str:
    """By the module's own version, since a GPU build may be installed under another name."""
    with environment.defaulting(_NO_ONNX_TELEMETRY):
        return f"{module}=={import_module(module).__version__.partition('+')[0]}"


def _copies_of_code(names: list[str], target: Path) -> list[str]:
    """This package, and the user's own code behind `names`.

    Without their permissions: MLflow could not clean up a copy of a read-only install.
    """
    files = package_files(Path(__file__).parents[1], "report/page/*", "search/spaces/*.yaml")
    for name in filter(is_import_path, names):
        if name.startswith("__main__"):
            raise InputError(f"a server cannot import {name}; move it into a module")
        files |= files_to_ship(name)
    for inside, file in files.items():
        (target / inside).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / inside)
    return sorted(map(str, target.iterdir()))
