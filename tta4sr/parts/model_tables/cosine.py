"""`cosine`: the weighted mean cosine between a candidate and the history's items, of their centred
embeddings or one-item states."""

from functools import cache, partial
from typing import Any

from torch import Tensor

from tta4sr.kernels.product_table import ProductTable
from tta4sr.parts.evidence.forms import Taste
from tta4sr.parts.model_tables.base import Answer, shares
from tta4sr.parts.model_tables.one_item import OneItemAnswers, directions, whitening
from tta4sr.parts.scores import with_mean_rows


class Cosine(Answer):
    def __init__(self, tables: dict[str, Tensor], candidates: int) -> None:
        self.vectors = tables["vectors"]
        self.table = ProductTable(with_mean_rows(self.vectors, candidates))
        self.whitening = cache(partial(whitening, self.vectors))

    @staticmethod
    def build(answers: OneItemAnswers, **settings: Any) -> dict[str, Tensor]:
        return {
            "vectors": directions(answers.states if settings["of"] == "state" else answers.table)
        }

    def built_in_form(self, **settings: Any) -> Taste:
        """Only the user's side is whitened, so that all settings share one product."""
        whitening = self.whitening(settings["whiten"]) if settings["whiten"] else None
        return Taste(shares(settings["decay"]), self.vectors, self.table, whitening)
