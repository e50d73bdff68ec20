"""Builds the evidence index of an evaluation."""

from dataclasses import dataclass

from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.evidence.events import known_events
from tta4sr.evidence.registry import Source


@dataclass(frozen=True)
class IndexJob:
    dataset: str
    model: str
    sources: tuple[Source, ...]
    out: str

    def __call__(self) -> None:
        """Build the index from training rows alone, so that no target can reach it."""
        from tta4sr.evidence.index import Index  # needs torch

        data, catalogue = Dataset.open(self.dataset), ModelCard.open(self.model).catalogue
        items, times = data.training(), data.training_times()
        numbers = catalogue.numbers(data.items["item_id"])[items.values]
        events = known_events(items.owners, numbers, times, catalogue.ids.to_pylist())
        Index.build(events, self.sources).write(self.out)
