"""Tasks that build the tables that policies score from, and write them to a file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.inference.candidates import number_log
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.model_tables.table_file import TableFile
from tta4sr.parts.registry import Source
from tta4sr.policy.text import Policy

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class TableTask:
    """Plain data, which some worker calls once."""

    model: str
    sources: tuple[Source, ...]
    out: str

    runs_model = False  # and so is worth a GPU

    def is_needed_by(self, policy: Policy) -> bool:
        return any(part.source in self.sources for part in policy.parts)

    def __call__(self, device: Callable[[], "torch.device"]) -> None:
        """`device` gives the worker's. It imports torch, which takes seconds."""
        raise NotImplementedError


@dataclass(frozen=True)
class IndexTask(TableTask):
    """An evaluation's evidence is from training rows alone, so that no target can reach it."""

    dataset: str
    moment: int | None = None  # given only for an index to serve from, which counts every event

    def __call__(self, device: object = None) -> None:
        data, catalogue = Dataset.open(self.dataset), ModelCard.open(self.model).catalogue
        if self.moment is None:
            log, until = data.training_log(), data.training_end()
        else:
            log, until = data.whole_log, self.moment
        _, events = number_log(data.protocol, catalogue, log, data.item_table)
        Index.build(replace(events, until=until), self.sources).write(self.out)


class ModelTablesTask(TableTask):
    runs_model = True

    def __call__(self, device: Callable[[], "torch.device"]) -> None:
        from tta4sr.inference.engine import Engine  # the driver does not need torch

        engine = Engine.load(self.model, device())
        tables = {str(source): engine.model_table(source) for source in self.sources}
        TableFile(self.out, ModelCard.open(self.model).fingerprint).write(tables)
