"""Mixtures: the log of a weighted sum, over the history's items h, of a row of values for each h.

A row keeps its largest values, and all others count as the next largest: the row's floor. Scores
are relative to the mixed floor, so an item that is in none of the rows scores 0.
"""

from typing import Any

from torch import Tensor

from tta4sr.parts.evidence.forms import Voting
from tta4sr.parts.model_tables.base import Answer, shares
from tta4sr.parts.model_tables.one_item import (
    Largest,
    OneItemAnswers,
    directions,
    largest,
    whitening,
)

_WIDEST = 40.0  # between the logs of a value and of its floor, so that float32 holds the ratio
_SHARPNESS = 10  # of `similar`


class Mixture(Answer):
    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        self.rows = tables["neighbours"], tables["excess"], tables["log_floor"]

    def built_in_form(self, **settings: Any) -> Voting:
        return Voting(shares(settings["decay"]), *self.rows)


class Forward(Mixture):
    """P[h, j]: the history's one-item views, averaged as probabilities."""

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        return _over_floor(answers.likeliest_after)


class Backward(Mixture):
    """P[j, h]: the candidate is the view, and scores by how well it predicts the user's items."""

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        return _over_floor(answers.likeliest_before)


class Similar(Mixture):
    """exp(10 x the cosine of h's and j's whitened embeddings). One close item counts for much."""

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        centred = answers.table - answers.table.mean(0)
        vectors, zeros = directions(centred @ whitening(centred, 0.5)), answers.bias * 0
        return _over_floor(largest(vectors * _SHARPNESS, vectors, zeros, zeros))


def _over_floor(rows: Largest) -> dict[str, Tensor]:
    lowest, highest = rows.logs.aminmax(dim=1)
    floor = lowest.maximum(highest - _WIDEST)
    excess = (rows.logs - floor[:, None]).clamp_(min=0).expm1_()
    return {"neighbours": rows.columns, "excess": excess, "log_floor": floor + rows.shifts}
