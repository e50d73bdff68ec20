"""The items that an engine can recommend, and the numbers that it knows them by."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from tta4sr import limits
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.core.sequences import PAD, Log, Sequences
from tta4sr.data.protocol import Protocol
from tta4sr.parts.evidence.events import Events
from tta4sr.policy.stored import StoredPolicy


@dataclass(frozen=True)
class Candidates(Catalogue):
    """The model's items come first and keep their numbers. Only evidence can know the others."""

    in_model: int
    protocol: Protocol = field(default_factory=Protocol)

    @classmethod
    def of(cls, catalogue: Catalogue) -> Self:
        return cls(catalogue.ids, catalogue.counts, len(catalogue))

    @classmethod
    def under(cls, protocol: Protocol, catalogue: Catalogue, log_ids: pa.Array | None) -> Self:
        """Only a replay adds a log's items. They are distinct, and may hold the model's too."""
        ids, counts = catalogue.ids, catalogue.counts
        if protocol.is_replay and log_ids is not None:
            new = log_ids.filter(catalogue.numbers(log_ids) == PAD)
            ids, counts = pa.concat_arrays([ids, new.cast(ids.type)]), np.pad(counts, (0, len(new)))
        return cls(ids, counts, len(catalogue), protocol)

    @classmethod
    def served(cls, catalogue: Catalogue, stored: StoredPolicy) -> Self:
        return cls.under(stored.protocol, catalogue, stored.items_with_events())

    @property
    def miss(self) -> int:
        """The rank of a target that cannot be recommended. It does not move as new items come."""
        return miss_rank(limits.CATALOGUE_SIZE if self.protocol.is_replay else len(self))

    def for_model(self, histories: Sequences) -> Sequences:
        """The histories without the items that the model does not know."""
        knows_all = self.in_model == len(self)
        return histories if knows_all else histories.where(histories.values < self.in_model)


def miss_rank(items: int) -> int:
    """An excluded target's rank: past the catalogue, and past any K when the catalogue is small."""
    return max(items, limits.TOP) + 1


def number_log(protocol: Protocol, catalogue: Catalogue, log: Log) -> tuple[Candidates, Events]:
    """A log in candidate numbers, without the events of items that are no candidates.

    The items that the model lacks come in the order of their first events, so that more events
    never renumber one.
    """
    firsts = np.full(len(log.item_ids), np.iinfo(np.int64).max)
    np.minimum.at(firsts, log.items.values, log.clock)
    items = pa.table({"first": firsts, "id": log.item_ids})
    ordered = items.sort_by([("first", "ascending"), ("id", "ascending")])["id"].combine_chunks()
    candidates = Candidates.under(protocol, catalogue, ordered)
    numbers, ids = candidates.numbers(log.item_ids)[log.items.values], candidates.ids.to_pylist()
    in_model = len(catalogue) if protocol.is_replay else None
    events = Events(log.items.owners, numbers, log.times, ids, in_model=in_model)
    return candidates, events.where(numbers != PAD)
