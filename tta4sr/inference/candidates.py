"""The items that an engine can recommend, with their numbers and their categories."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from tta4sr import limits
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.core.sequences import PAD, Log, Sequences
from tta4sr.data.protocol import Protocol
from tta4sr.errors import InputError
from tta4sr.parts.evidence.events import Events

if TYPE_CHECKING:  # it needs pydantic, and an engine does not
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
    def served(cls, catalogue: Catalogue, stored: "StoredPolicy") -> Self:
        return cls.under(stored.protocol, catalogue, stored.items_with_events())

    @property
    def miss(self) -> int:
        """The rank of a target that cannot be recommended. It does not move as new items come."""
        return miss_rank(limits.CATALOGUE_SIZE if self.protocol.is_replay else len(self))

    def for_model(self, histories: Sequences) -> Sequences:
        """Without the items that the model does not know; the same object if there are none."""
        is_known = histories.values < self.in_model
        return histories if is_known.all() else histories.where(is_known)


class Categories:
    """The candidates of each category, whose name matches in any letter case."""

    def __init__(self, stored: "StoredPolicy", candidates: Candidates) -> None:
        table = stored.read_item_table(["item_id", "categories"])
        lists = table["categories"].combine_chunks()
        numbers = candidates.numbers(table["item_id"])[lists.value_parent_indices()]
        members = defaultdict[str, list[int]](list)
        for name, number in zip(lists.flatten().to_pylist(), numbers.tolist(), strict=True):
            members[name.casefold()] += [] if number == PAD else [number]
        self._members = {name: np.array(own, np.int64) for name, own in members.items()}

    def members(self, names: Iterable[str]) -> np.ndarray:
        """Those in any of these. An unknown name is refused, or a slip would empty the list."""
        found = [np.empty(0, np.int64)]
        for key, name in {name.strip().casefold(): name for name in names}.items():  # each once
            if (own := self._members.get(key)) is None:
                raise InputError(f"no item has the category {name!r:.60}; {self._remedy(name)}")
            found.append(own)
        return np.unique(np.concatenate(found))

    def _remedy(self, name: str) -> str:
        if not self._members:
            return "the policy needs a table of items with categories, from `refresh --titles`"
        nearest = get_close_matches(name[:60].casefold(), self._members, 5, 0)
        return f"the nearest are {', '.join(f'{one!r:.60}' for one in nearest)}"


def miss_rank(items: int) -> int:
    """An excluded target's rank: past the catalogue, and past any K when the catalogue is small."""
    return max(items, limits.TOP) + 1


def number_items(
    protocol: Protocol, catalogue: Catalogue, item_ids: pa.Array, first_times: np.ndarray
) -> Candidates:
    """The items that the model lacks come in the order of their first events, so that more events
    never renumber one."""
    items = pa.table({"first": first_times, "id": item_ids})
    ordered = items.sort_by([("first", "ascending"), ("id", "ascending")])["id"].combine_chunks()
    return Candidates.under(protocol, catalogue, ordered)


def number_log(
    protocol: Protocol, catalogue: Catalogue, log: Log, read_item_table: Callable[[], pa.Table]
) -> tuple[Candidates, Events]:
    """A log in candidate numbers, without the events of items that are no candidates."""
    candidates = number_items(protocol, catalogue, log.item_ids, log.first_times())
    numbers, ids = candidates.numbers(log.item_ids)[log.items.values], candidates.ids.to_pylist()
    in_model = len(catalogue) if protocol.is_replay else None
    events = Events(log.items.owners, numbers, log.times, ids, None, in_model, read_item_table)
    events = replace(events, kinds=log.items.columns.get("kinds"))
    return candidates, events if protocol.is_replay else events.where(numbers != PAD)
