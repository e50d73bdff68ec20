"""What every part that scores from one-item answers has."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from tta4sr.answers.one_item import OneItemAnswers
from tta4sr.evidence.votes import latest_items
from tta4sr.scores import Scores

LATEST = 20  # items of a history that count


class Answer:
    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        """The tables have a row per item of the model. There may be more `candidates`."""

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        """`histories` hold only items that the model knows, with PAD on the left."""
        raise NotImplementedError


def shares(histories: Tensor, decay: float) -> tuple[Tensor, Tensor]:
    """The latest items, and weights that follow (place from the end)^-decay and sum to 1."""
    items, weights = latest_items(histories[:, -LATEST:], decay)
    return items, F.normalize(weights, p=1)
