"""Builds the tables that policies score from: evidence from a dataset, and answers from a model."""

from dataclasses import dataclass, replace

from tta4sr.answers.table_file import TableFile
from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.evidence.registry import Source
from tta4sr.inference.candidates import number_log


@dataclass(frozen=True)
class IndexJob:
    dataset: str
    model: str
    sources: tuple[Source, ...]
    out: str

    def __call__(self) -> None:
        """From training rows alone, so that no target can reach an evaluation's index.

        A replay keeps its own evidence, and needs an index only to serve from. That one holds the
        events before the test period.
        """
        from tta4sr.evidence.index import Index  # needs torch

        data, catalogue = Dataset.open(self.dataset), ModelCard.open(self.model).catalogue
        if data.is_replay:
            _, log, times = data.whole_log
            _, events = number_log(catalogue, data.items["item_id"], log, times, is_open=True)
            events = events.before(data.manifest["cutoffs"]["test"])
        else:
            rows = data.items["item_id"], data.training(), data.training_times()
            _, events = number_log(catalogue, *rows, is_open=False)
            events = replace(events, until=data.training_end())
        Index.build(events, self.sources).write(self.out)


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
