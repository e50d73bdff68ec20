"""`spectral`: the cosine between an item's factors and the summed factors of the history's items.

The factors are the leading eigenvectors of the co-occurrence counts. They place two items close if
they share neighbours, even if no user had both.
"""

from typing import Any

import numpy as np
from torch import Tensor

from tta4sr.parts.evidence.base import Evidence
from tta4sr.parts.evidence.events import Events, Tables
from tta4sr.parts.scores import ProductTable, Recency, UserVectorScorer

FACTORS = 128
_ITEMS_PER_FACTOR = 8  # near full rank, factors would only repeat the neighbours
_POWER_STEPS = 3
_DAMPING = 0.3


class Spectral(Evidence):
    def __init__(self, tables: dict[str, Tensor]) -> None:
        self.factors = tables["factors"]
        self.table = ProductTable(self.factors)

    @staticmethod
    def build(events: Events) -> Tables:
        """By seeded subspace iteration. Factors have length 1, or 0 for an item with no pair."""
        from scipy import linalg  # which serving does not need

        from tta4sr.parts.evidence.pairs import nearby

        pairs, size = nearby(events), len(events.item_ids)
        rank = min(FACTORS, -(-size // _ITEMS_PER_FACTOR))
        basis = np.random.default_rng(0).standard_normal((size, min(size, rank + 16)), np.float32)
        for _ in range(_POWER_STEPS):
            for _ in range(2):
                basis = pairs.product(basis, _DAMPING)
            basis = linalg.qr(basis, mode="economic", check_finite=False)[0]
        values, vectors = np.linalg.eigh(basis.T @ pairs.product(basis, _DAMPING))
        factors = basis @ (vectors[:, -rank:] * values[-rank:].clip(min=0))
        factors[pairs.degrees == 0] = 0
        return {"factors": factors / np.linalg.norm(factors, axis=1, keepdims=True).clip(min=1e-12)}

    def make_scorer(self, **settings: Any) -> UserVectorScorer:
        return UserVectorScorer(Recency(settings["decay"]), self.factors, self.table, is_unit=True)
