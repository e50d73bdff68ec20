"""`cosine`: the weighted mean cosine between a candidate and the history's items, of their centred
embeddings or one-item states."""

from functools import cache, partial
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from tta4sr.answers.base import Answer, shares
from tta4sr.answers.one_item import OneItemAnswers, directions, whitening
from tta4sr.product_table import ProductTable
from tta4sr.scores import Scores, with_mean_rows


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

    def add_to(self, scores: Scores, histories: Tensor, **settings: Any) -> None:
        """Only the user's side is whitened, so that all settings share one product."""
        items, weights = shares(histories, settings["decay"])
        taste = F.embedding_bag(items, self.vectors, per_sample_weights=weights, mode="sum")
        if settings["whiten"]:
            taste = taste @ self.whitening(settings["whiten"])
        scores.add_product(taste, self.table)
