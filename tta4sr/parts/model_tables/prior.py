"""`prior`: a score that is the same for every user, from the model's own view of an item."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from tta4sr.parts.model_tables.base import Answer
from tta4sr.parts.model_tables.one_item import OneItemAnswers
from tta4sr.parts.scores import Scores, with_mean_rows

_PRIORS: dict[str, Callable[[OneItemAnswers], Tensor]] = {
    "probability": lambda own: own.log_means,
    "logit": lambda own: own.mean_logits,
    "norm": lambda own: own.table.norm(dim=1),
    "normaliser": lambda own: own.normalisers,
    "itself": lambda own: own.own_logits - own.normalisers,
}


class Prior(Answer):
    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        self.bias = with_mean_rows(tables["score"], candidates)

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        return {"score": _PRIORS[settings["of"]](answers)}

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        scores.add_bias(self.bias)
