"""The learning curve: each epoch's loss and validation score, the best epoch, early stopping."""

from dataclasses import asdict, dataclass

from tta4sr import storage
from tta4sr.backbones.card import CURVE
from tta4sr.training.recipe import Recipe


@dataclass(frozen=True)
class Point:
    epoch: int  # from 1
    loss: float
    ndcg_at_10: float | None  # on validation; None for an epoch that was not validated
    seconds: float


def best(curve: list[Point]) -> Point | None:
    """The earliest of the epochs with the highest validation figure."""
    validated = [point for point in curve if point.ndcg_at_10 is not None]
    return max(validated, key=lambda point: point.ndcg_at_10 or 0, default=None)


def last_epoch(curve: list[Point], recipe: Recipe) -> int:
    """Where the run ends, unless validation improves before that."""
    every, best_point = recipe.validate_every, best(curve)
    if not recipe.patience:
        return recipe.epochs
    wait = -(-recipe.patience // every) * every
    return min(recipe.epochs, (best_point.epoch if best_point else every) + wait)


def write_curve(model: str, curve: list[Point]) -> None:
    storage.write_json(storage.join(model, CURVE), {"epochs": list(map(asdict, curve))})


def read_curve(model: str) -> list[Point]:
    return [Point(**point) for point in storage.read_json(storage.join(model, CURVE))["epochs"]]
