"""What MLflow imports to load a logged model. Logged models name this module: do not move it."""

from dataclasses import asdict, dataclass
from typing import Any

from tta4sr import storage
from tta4sr.inference.serving import Recommender


@dataclass(frozen=True)
class _Served:
    recommender: Recommender

    def predict(self, frame: Any, params: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        top, lists = int((params or {}).get("top", 10)), (frame.get("exclude"), frame.get("allow"))
        return [asdict(one) for one in self.recommender.recommend(frame["history"], top, *lists)]


def _load_pyfunc(bundle: str) -> _Served:
    # The policy was checked against the weights when the two were logged.
    return _Served(Recommender.load(storage.join(bundle, "model"), bundle, force=True))
