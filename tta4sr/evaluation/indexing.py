"""Builds the tables that policies score from: evidence from a dataset, and answers from a model."""

from dataclasses import dataclass, replace

from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.inference.candidates import number_log
from tta4sr.parts.evidence.registry import Source
from tta4sr.parts.model_tables.table_file import TableFile


@dataclass(frozen=True)
class IndexJob:
    dataset: str
    model: str
    sources: tuple[Source, ...]
    out: str
    moment: int | None = None  # given only for an index to serve from, which counts every event

    def __call__(self) -> None:
        """An evaluation's index is from training rows alone, so that no target can reach it."""
        from tta4sr.parts.evidence.index import Index  # needs torch

        data, catalogue = Dataset.open(self.dataset), ModelCard.open(self.model).catalogue
        if self.moment is None:
            log, times, until = data.training(), data.training_times(), data.training_end()
        else:
            (_, log, times), until = data.whole_log, self.moment
        _, events = number_log(catalogue, data.items["item_id"], log, times, data.is_replay)
        Index.build(replace(events, until=until), self.sources).write(self.out)


@dataclass(frozen=True)
class AnswersJob:
    model: str
    sources: tuple[Source, ...]
    out: str

    def __call__(self) -> None:
        import torch

        from tta4sr.inference.engine import Engine

        answers = Engine.load(self.model, torch.device("cpu")).answers
        tables = {
            str(source): {name: table.numpy() for name, table in answers.build(source).items()}
            for source in self.sources
        }
        TableFile(self.out, ModelCard.open(self.model).fingerprint).write(tables)
