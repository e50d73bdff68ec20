"""What MLflow gets of a training run, while it runs or later from its MODEL folder."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from tta4sr import storage
from tta4sr.backbones.card import CURVE, ModelCard
from tta4sr.errors import InputError
from tta4sr.training.curve import Point, best
from tta4sr.training.recipe import Recipe

if TYPE_CHECKING:
    from tta4sr.tracking import Tracker


class TrainingRun:
    def __init__(self, out: str, recipe: Recipe, params: dict[str, object]) -> None:
        from tta4sr.tracking import Tracker

        options = asdict(recipe)
        options |= options.pop("sizes") | params | {"out": out}
        self.tracker = Tracker()
        name = f"train {storage.name(out)}"
        self.run = self.tracker.start(name, options, {"tta4sr.command": "train"})
        self.logged = 0

    def log(self, curve: list[Point]) -> None:
        """The epochs that are new."""
        for point in curve[self.logged :]:
            metrics = {"loss": point.loss, "epoch_seconds": point.seconds}
            if point.ndcg_at_10 is not None:
                metrics["validation_ndcg_at_10"] = point.ndcg_at_10
            self.tracker.log(self.run, metrics, point.epoch)
        self.logged = max(self.logged, len(curve))

    def finish(self, curve: list[Point], status: str = "FINISHED") -> "Tracker":
        self.log(curve)
        if chosen := best(curve):
            figure = chosen.ndcg_at_10 or 0
            self.tracker.log(
                self.run, {"best_epoch": chosen.epoch, "best_validation_ndcg_at_10": figure}
            )
        self.tracker.finish(self.run, status=status)
        return self.tracker


def record_training(card: ModelCard) -> "Tracker":
    trained = card.manifest["trained_on"]
    if "recipe" not in trained:
        raise InputError(f"{card.location} was imported, so it has no training run to record")
    curve = storage.read_json(storage.join(card.location, CURVE))["epochs"]
    params = {"workers": trained["workers"], "dataset_fingerprint": trained["dataset"]}
    run = TrainingRun(card.location, Recipe(**trained["recipe"]), params)
    return run.finish([Point(**point) for point in curve])
