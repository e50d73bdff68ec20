"""The parts that score from the model's answers to one-item histories."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from torch import Tensor

from tta4sr.parts.model_tables.one_item import (
    Largest,
    OneItemAnswers,
    directions,
    largest,
    whitening,
)
from tta4sr.parts.scores import (
    KnnScorer,
    ProductTable,
    Recency,
    TablePart,
    TableScorer,
    UserVectorScorer,
    with_mean_rows,
)

_LATEST = 20  # items of a history that count
_WIDEST = 40.0  # between the logs of a value and of its floor, so that float32 holds the ratio
_SHARPNESS = 10  # of `similar`


class ModelTable(TablePart):
    """Its histories hold only items that the model knows."""

    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        """The tables have a row per item of the model. There may be more `candidates`."""

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        raise NotImplementedError


class Mixture(ModelTable):
    """The log of a weighted sum, over the history's items h, of a row of values for each h.

    A row keeps its largest values, and all others count as the next largest: the row's floor.
    Scores are relative to the mixed floor, so an item that is in none of the rows scores 0.
    """

    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        self.rows = tables["neighbours"], tables["excess"], tables["log_floor"]

    def make_scorer(self, **settings: Any) -> KnnScorer:
        return KnnScorer(_shares(settings["decay"]), *self.rows)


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


class Cosine(ModelTable):
    """The weighted mean cosine between a candidate and the history's items, of their centred
    embeddings or one-item states."""

    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        self.vectors = tables["vectors"]
        self.table = ProductTable(with_mean_rows(self.vectors, candidates))
        self.whitening = cache(partial(whitening, self.vectors))

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        return {
            "vectors": directions(answers.states if settings["of"] == "state" else answers.table)
        }

    def make_scorer(self, **settings: Any) -> UserVectorScorer:
        """Only the user's side is whitened, so that all settings share one product."""
        power = settings["whiten"]
        transform = ProductTable(self.whitening(power).T) if power else None
        return UserVectorScorer(_shares(settings["decay"]), self.vectors, self.table, transform)


_PRIORS: dict[str, Callable[[OneItemAnswers], Tensor]] = {
    "probability": lambda own: own.log_means,
    "logit": lambda own: own.mean_logits,
    "norm": lambda own: own.table.norm(dim=1),
    "normaliser": lambda own: own.normalisers,
    "itself": lambda own: own.own_logits - own.normalisers,
}


class Prior(ModelTable):
    """A score that is the same for every user, from the model's own view of an item."""

    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        self.bias = with_mean_rows(tables["score"], candidates)

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        return {"score": _PRIORS[settings["of"]](answers)}

    def make_scorer(self, **settings: Any) -> TableScorer:
        return lambda scores, histories: scores.add_bias(self.bias)


def _shares(decay: float) -> Recency:
    return Recency(decay, _LATEST, sums_to_one=True)
