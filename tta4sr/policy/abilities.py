"""Which parts of a policy a model can run on a dataset."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tta4sr import limits
from tta4sr.backbones.card import Interface, ModelCard
from tta4sr.core.kinds import kind_key
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError
from tta4sr.policy.text import Part

NO_EMBEDDINGS = "embeddings, and this model gives only scores"
NO_TIMES = "a log with times"


@dataclass(frozen=True)
class Abilities:
    items: int
    interface: Interface | None = None  # if the model is opaque
    data: Dataset | None = None

    @classmethod
    def of(cls, card: ModelCard, data: Dataset | None = None) -> Self:
        return cls(card.manifest["items"], card.interface, data)

    def lacks(self, part: Part) -> str | None:
        """What `part` needs and cannot have, as the end of a sentence."""
        if self.data and part.needs("item text"):
            if (items := self.data.manifest["items"]) > limits.TEXT_ITEMS:
                return f"at most {limits.TEXT_ITEMS:,} items, and the dataset has {items:,}"
            if not self.data.item_table():
                return "items' titles, descriptions or categories, which `prepare --titles` adds"
        if self.data and part.needs("times") and not self.data.manifest["period"]:
            return NO_TIMES
        for kind in part.kinds:
            if self.data and kind not in map(kind_key, self.data.kinds):
                return f"events of the kind {kind!r:.60}, and the dataset has none"
        if part.scope and self.interface:
            return "weights to move, and this model gives only scores"
        if part.scope and self.data and not self.data.protocol.is_replay:
            return "a dataset from `prepare --split replay`"
        if self.interface and part.needs("embeddings"):
            return NO_EMBEDDINGS
        if self.interface and self.interface.mask is None and part.needs("mask token"):
            return "a mask token, and the model's --item-ids had no [MASK] line"
        # An opaque model's priors cannot be estimated from a sample: it gives only whole rows.
        on_pairs = part.needs("all pairs") or (self.interface and part.is_model_table)
        most = limits.PAIRED_OPAQUE_ITEMS if self.interface else limits.PAIRED_ITEMS
        if on_pairs and self.items > most:
            return (
                f"a look at every pair of items, and the model's {self.items:,} are over {most:,}"
            )
        return None

    def check(self, parts: Iterable[Part]) -> None:
        for part in parts:
            if lack := self.lacks(part):
                raise InputError(f"{short_name(part)} needs {lack}")

    def check_shows_embeddings(self, purpose: str) -> None:
        if self.interface:
            raise InputError(f"{purpose} needs {NO_EMBEDDINGS}")


def short_name(part: Part) -> str:
    """Its name, with any setting that decides what it needs, such as `prior:of=norm`."""
    deciding = {key for key, _ in part.traits.needs_if}
    pairs = [*(pair for pair in part.settings if pair[0] in deciding), *part.modifiers]
    settings = ",".join(f"{key}={value}" for key, value in pairs)
    return f"{part.name}:{settings}" if settings else part.name
