"""What MLflow imports to load a logged model. Logged models name this module: do not move it."""

import math
from dataclasses import asdict, dataclass
from functools import wraps
from typing import Any

from mlflow import MlflowException
from mlflow.pyfunc import PyFuncModel

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.inference.serving import Recommender


@dataclass(frozen=True)
class _Served:
    recommender: Recommender

    def predict(self, frame: Any, params: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        histories = [() if ids is None else ids for ids in _column(frame, "history")]
        # The signature lets through only columns that are named as arguments.
        given: dict[str, Any] = {name: _column(frame, name) for name in frame if name != "history"}
        try:
            results = self.recommender.recommend(histories, (params or {}).get("top", 10), **given)
        except InputError as error:  # MLflow answers any other error with a stack trace
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return list(map(asdict, results))


def _column(frame: Any, name: str) -> list[Any]:
    """With None for a missing value, which pandas may have made a NaN."""
    return [None if isinstance(ids, float) and math.isnan(ids) else ids for ids in frame[name]]


def _check_fields(model: PyFuncModel, data: Any, params: Any) -> None:
    records = data if isinstance(data, list) else [data]
    fields = {name for record in records for name in _names(record)}
    schemas = model.metadata.signature
    for kind, given, known in (
        ("field", fields, schemas.inputs.input_names()),
        ("param", _names(params), [param.name for param in schemas.params]),
    ):
        if unknown := sorted(f"{name!r:.40}" for name in given if name not in known):
            raise MlflowException.invalid_parameter_value(
                f"unknown {kind} {', '.join(unknown[:10])}; the {kind}s are {', '.join(known)}. "
                "Other rules are the policy's, and a request cannot change them"
            )


def _names(given: Any) -> list[Any]:
    """The keys of a dict, or the columns of a frame."""
    return list(given if isinstance(given, dict) else getattr(given, "columns", ()))


_mlflows_predict = PyFuncModel.predict


@wraps(_mlflows_predict)
def _strict_predict(self: PyFuncModel, data: Any, params: dict[str, Any] | None = None) -> Any:
    if self.loader_module == __name__:
        _check_fields(self, data, params)
    return _mlflows_predict(self, data, params)


# MLflow drops what a signature lacks before a model sees it, and has no switch or hook for that.
# A request with `deny` would then be answered with the denied items. Other models are not affected.
PyFuncModel.predict = _strict_predict  # type: ignore[method-assign]


def _load_pyfunc(bundle: str) -> _Served:
    # The policy was checked against the weights when the two were logged.
    return _Served(Recommender.load(storage.join(bundle, "model"), bundle, force=True))
