"""What MLflow imports to load a logged model. Logged models name this module: do not move it."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from mlflow import MlflowException

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.inference.serving import Recommender


@dataclass(frozen=True)
class _Served:
    recommender: Recommender

    def predict(self, frame: Any, params: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        histories = [() if ids is None else ids for ids in _column(frame, "history")]
        lists = (_column(frame, name) if name in frame else None for name in ("exclude", "allow"))
        try:
            results = self.recommender.recommend(histories, (params or {}).get("top", 10), *lists)
        except InputError as error:  # MLflow answers any other error with a stack trace
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return list(map(asdict, results))


def _column(frame: Any, name: str) -> list[Any]:
    """With None for a missing value, which pandas may have made a NaN."""
    return [None if isinstance(ids, float) and math.isnan(ids) else ids for ids in frame[name]]


def _load_pyfunc(bundle: str) -> _Served:
    # The policy was checked against the weights when the two were logged.
    return _Served(Recommender.load(storage.join(bundle, "model"), bundle, force=True))
