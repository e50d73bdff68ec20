"""The items that an engine can recommend, and the numbers that it knows them by."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from tta4sr import limits
from tta4sr.backbones.card import Catalogue
from tta4sr.sequences import PAD, Sequences


@dataclass(frozen=True)
class Candidates(Catalogue):
    """The model's items come first and keep their numbers. Only evidence can know the others."""

    in_model: int

    @classmethod
    def of(cls, catalogue: Catalogue, further_ids: pa.Array | None = None) -> Self:
        """`further_ids` are distinct, and may hold items of the catalogue too."""
        ids, counts = catalogue.ids, catalogue.counts
        if further_ids is not None:
            new = further_ids.filter(catalogue.numbers(further_ids) == PAD)
            ids, counts = pa.concat_arrays([ids, new.cast(ids.type)]), np.pad(counts, (0, len(new)))
        return cls(ids, counts, len(catalogue))

    @property
    def has_new_items(self) -> bool:
        return len(self) > self.in_model

    def for_model(self, histories: Sequences) -> Sequences:
        """The histories without the items that the model does not know."""
        if not self.has_new_items:
            return histories
        known = np.where(histories.values < self.in_model, histories.values, PAD)
        return replace(histories, values=known).without_pads()


def miss_rank(items: int) -> int:
    """An excluded target's rank: past the catalogue, and past any K when the catalogue is small."""
    return max(items, limits.TOP) + 1
