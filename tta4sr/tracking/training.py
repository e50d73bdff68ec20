"""Records a training run in MLflow, while it runs or later from the model's folder."""

import time
from collections.abc import Mapping

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.errors import InputError
from tta4sr.tracking.tracker import Tracker
from tta4sr.training.curve import Point, best, read_curve
from tta4sr.training.recipe import Recipe


class TrainingRun:
    def __init__(
        self,
        out: str,
        recipe: Recipe,
        params: Mapping[str, object],
        tracker: Tracker | None = None,
        started: float | None = None,
    ) -> None:
        options = recipe.as_flags() | {**params, "out": out}
        self.tracker, name = tracker or Tracker(), f"train {storage.name(out)}"
        self.run = self.tracker.start(name, options, {"tta4sr.command": "train"}, started)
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
        self.tracker.finish(self.run, status, _result(curve) if status == "FINISHED" else None)
        return self.tracker


def record_training(card: ModelCard) -> Tracker:
    trained = card.manifest["trained_on"]
    if "recipe" not in trained:
        raise InputError(f"{card.location} was imported, so it has no training run to record")
    params = {"workers": trained["workers"], "dataset_fingerprint": trained["dataset"]}
    tracker, curve = Tracker(), read_curve(card.location)
    if tracker.find(_result(curve)):
        return tracker
    started = time.time() - sum(point.seconds for point in curve)
    run = TrainingRun(card.location, Recipe(**trained["recipe"]), params, tracker, started)
    return run.finish(curve)


def _result(curve: list[Point]) -> str:
    """Its timings tell a training from any other."""
    return storage.digest([(point.loss, point.seconds) for point in curve])
