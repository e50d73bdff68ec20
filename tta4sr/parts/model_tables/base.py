"""What every part that scores from one-item answers has."""

from typing import Any

from torch import Tensor

from tta4sr.parts.evidence.forms import Form, Recency
from tta4sr.parts.model_tables.one_item import OneItemAnswers
from tta4sr.parts.scores import Scores

LATEST = 20  # items of a history that count


class Answer:
    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        """The tables have a row per item of the model. There may be more `candidates`."""

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def built_in_form(self, **settings: Any) -> Form | None:
        """A part has this, or an `add_to` of its own."""
        return None

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        """`histories` hold only items that the model knows, with PAD on the left."""
        form = self.built_in_form(**settings)
        assert form
        form.add_to(scores, histories)


def shares(decay: float) -> Recency:
    return Recency(decay, LATEST, sums_to_one=True)
