"""The items that an engine can recommend, and the numbers that it knows them by."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tta4sr import limits
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.parts.evidence.events import Events


@dataclass(frozen=True)
class Candidates(Catalogue):
    """The model's items come first and keep their numbers. Only evidence can know the others."""

    in_model: int
    is_open: bool  # to items that only the evidence knows, even if there are none yet

    @classmethod
    def of(cls, catalogue: Catalogue, further_ids: pa.Array | None = None) -> Self:
        """`further_ids` are distinct, and may hold items of the catalogue too."""
        ids, counts = catalogue.ids, catalogue.counts
        if further_ids is not None:
            new = further_ids.filter(catalogue.numbers(further_ids) == PAD)
            ids, counts = pa.concat_arrays([ids, new.cast(ids.type)]), np.pad(counts, (0, len(new)))
        return cls(ids, counts, len(catalogue), further_ids is not None)

    @property
    def miss(self) -> int:
        """The rank of a target that cannot be recommended. It does not move as new items come."""
        return miss_rank(limits.CATALOGUE_SIZE if self.is_open else len(self))

    def for_model(self, histories: Sequences) -> Sequences:
        """The histories without the items that the model does not know."""
        return histories.where(histories.values < self.in_model) if self.is_open else histories


def miss_rank(items: int) -> int:
    """An excluded target's rank: past the catalogue, and past any K when the catalogue is small."""
    return max(items, limits.TOP) + 1


def number_log(
    catalogue: Catalogue,
    item_ids: pa.Array,
    log: Sequences,
    times: np.ndarray | None,
    is_open: bool,
) -> tuple[Candidates, Events]:
    """A log in candidate numbers. `log` holds each user's items as positions in `item_ids`.

    If the candidates are open, the items that the model lacks follow its own in the order of their
    first events, so that more events never renumber one. Otherwise their events are left out.
    """
    further_ids = None
    if is_open:
        firsts = np.full(len(item_ids), np.iinfo(np.int64).max)
        np.minimum.at(firsts, log.values, 0 if times is None else times)
        items = pa.table({"first": firsts, "id": item_ids.cast(pa.string())})
        ordered = items.sort_by([("first", "ascending"), ("id", "ascending")])
        further_ids = ordered["id"].combine_chunks()
    candidates = Candidates.of(catalogue, further_ids)
    numbers = candidates.numbers(item_ids)[log.values]
    in_model = len(catalogue) if is_open else None
    events = Events(log.owners, numbers, times, candidates.ids.to_pylist(), in_model=in_model)
    return candidates, events.where(numbers != PAD)
