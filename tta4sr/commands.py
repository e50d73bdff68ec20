"""The commands as Python functions. Each turns its arguments into options, and runs a workflow."""

import inspect
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from tta4sr.core import environment
from tta4sr.core.ids import as_ids
from tta4sr.errors import InputError, unknown
from tta4sr.options import InMemory, Options
from tta4sr.options.evaluation import CompareOptions, EvalOptions, SweepOptions
from tta4sr.options.inputs import DemoOptions, ImportOptions, PrepareOptions, TrainOptions
from tta4sr.options.paper import KeysOptions, ReproduceOptions
from tta4sr.options.serving import (
    LogModelOptions,
    RecommendOptions,
    RecordOptions,
    RefreshOptions,
    ServeOptions,
)
from tta4sr.workflows.compare import compare_runs
from tta4sr.workflows.datasets import prepare_dataset
from tta4sr.workflows.demo import run_demo
from tta4sr.workflows.evaluate import run_evaluation
from tta4sr.workflows.key_interactions import label_key_interactions
from tta4sr.workflows.models import import_checkpoint
from tta4sr.workflows.recommend import write_recommendations
from tta4sr.workflows.recording import record_folder, record_model
from tta4sr.workflows.refresh import refresh_evidence
from tta4sr.workflows.reproduce import run_reproduction
from tta4sr.workflows.serve import run_server
from tta4sr.workflows.sweep import run_sweep
from tta4sr.workflows.train import run_training

Kind = TypeVar("Kind", bound=Options)
Result = TypeVar("Result")


def _command(
    name: str, kind: type[Kind], workflow: Callable[[Kind], Result]
) -> Callable[..., Result]:
    fields, signature = kind.fields(), _signature(kind)

    def command(*args: Any, **kwargs: Any) -> Result:
        for key in kwargs.keys() - fields.keys():
            raise unknown("option", key, fields)
        try:
            given = signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(f"{name}: {error}") from None
        with environment.preserved(), ExitStack() as files:
            values = {key: _as_file(given[key], fields[key].metadata, files) for key in given}
            return workflow(kind(**values))

    # For `help()`, for pickling, and for the command line.
    arguments = "".join(f"\n    {key}: {kind.help(key)}" for key in fields)
    command.__doc__ = f"{inspect.getdoc(kind)}\n\nArgs:{arguments}"
    command.__name__ = command.__qualname__ = name
    vars(command).update(__signature__=signature, options=kind)
    return command


def _signature(kind: type[Options]) -> inspect.Signature:
    parameters = []
    for name, field in kind.fields().items():
        parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
        if name == kind.positional:
            parameter = parameter.replace(kind=parameter.POSITIONAL_OR_KEYWORD)
        if not field.is_required():
            parameter = parameter.replace(default=field.default)
        parameters.append(parameter)
    return inspect.Signature(parameters)


def _as_file(value: Any, marks: list[Any], files: ExitStack) -> Any:
    """Where a field takes a frame or a list of ids, save it, since workflows read only files."""
    form = next((mark for mark in marks if isinstance(mark, InMemory)), None)
    if form is None or isinstance(value, str | os.PathLike | None):
        return value
    path = Path(files.enter_context(TemporaryDirectory()), form.value)
    if form is InMemory.FRAME:
        _save_frame(value, path)
    else:
        path.write_text("".join(f"{item}\n" for item in as_ids(value)), encoding="utf-8")
    return path


def _save_frame(frame: Any, path: Path) -> None:
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(f"expected a path or a data frame, found a {type(frame).__name__}")
    try:
        if hasattr(frame, "select_dtypes"):  # pandas, whose object columns may mix any types
            levels = [name for name in frame.index.names if name and name not in frame.columns]
            frame = frame.reset_index(levels).reset_index(drop=True)
            mixed = [
                name
                for name, kind in frame.dtypes.items()
                if kind.kind == "O" or "Sparse" in str(kind)
            ]
            frame = frame.astype(dict.fromkeys(mixed, "string")).rename(columns=str)
        if hasattr(frame, "write_parquet"):  # Polars, which has types that PyArrow cannot write
            objects = [name for name, kind in frame.schema.items() if kind.is_object()]
            frame.drop(objects).write_parquet(path)
        else:
            pq.write_table(pa.table(frame), path)
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise InputError(f"cannot read the data frame: {str(error).splitlines()[0]}") from error


prepare = _command("prepare", PrepareOptions, prepare_dataset)
import_model = _command("import_model", ImportOptions, import_checkpoint)
train = _command("train", TrainOptions, run_training)
evaluate = _command("evaluate", EvalOptions, run_evaluation)
sweep = _command("sweep", SweepOptions, run_sweep)
compare = _command("compare", CompareOptions, compare_runs)
keys = _command("keys", KeysOptions, label_key_interactions)
recommend = _command("recommend", RecommendOptions, write_recommendations)
refresh = _command("refresh", RefreshOptions, refresh_evidence)
serve = _command("serve", ServeOptions, run_server)
record = _command("record", RecordOptions, record_folder)
log_model = _command("log_model", LogModelOptions, record_model)
reproduce = _command("reproduce", ReproduceOptions, run_reproduction)
demo = _command("demo", DemoOptions, run_demo)
