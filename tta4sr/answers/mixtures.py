"""Mixtures: the log of a weighted sum, over the history's items h, of a row of values for each h.

A row keeps its largest values, and all others count as the next largest: the row's floor. Scores
are relative to the mixed floor, so an item that is in none of the rows scores 0.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from tta4sr import kernels
from tta4sr.answers.base import Answer, shares
from tta4sr.answers.one_item import Largest, OneItemAnswers, directions, largest, whitening
from tta4sr.evidence.votes import add_shaped_sums
from tta4sr.scores import Scores, within

_WIDEST = 40.0  # between the logs of a value and of its floor, so that float32 holds the ratio
_SHARPNESS = 10  # of `similar`


class Mixture(Answer):
    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        self.tables, self.candidates = tables, candidates

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        items, weights = shares(histories, settings["decay"])
        # Each row is stored in units of its own floor, so it counts by its share of the mixed one.
        votes = (weights.log() + self.tables["log_floor"][items]).softmax(1).nan_to_num_(0)
        rows = self.tables["neighbours"], self.tables["excess"]
        scores.add_term(_LogVotes(*rows, items, votes, self.candidates))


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


@dataclass(frozen=True)
class _LogVotes:
    """log(1 + an item's summed excess)."""

    neighbours: Tensor
    excess: Tensor
    items: Tensor
    votes: Tensor
    candidates: int

    def add_to(self, tile: Tensor, rows: Tensor | slice, start: int, weight: float) -> None:
        items, votes = self.items[rows], self.votes[rows]
        if kernels.suit(tile):
            from tta4sr.kernels.votes import add_log_votes

            tables = items, votes, self.neighbours, self.excess
            add_log_votes(tile.numpy(), start, float(weight), *(table.numpy() for table in tables))
            return
        values = F.embedding(items, self.excess).mul_(votes[..., None]).flatten(1)
        voted = F.embedding(items, self.neighbours).long().flatten(1)
        add_shaped_sums(
            tile, *within(tile, start, voted, values, self.candidates), Tensor.log1p_, weight
        )
