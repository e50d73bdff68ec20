"""Builds the tables that policies score from, and writes them to a file."""

from dataclasses import dataclass, replace

from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.inference.candidates import number_log
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.model_tables.table_file import TableFile
from tta4sr.parts.registry import Source


@dataclass(frozen=True)
class TableJob:
    """With a dataset it builds an evidence index. Without one it builds the model's tables."""

    dataset: str | None
    model: str
    sources: tuple[Source, ...]
    out: str
    moment: int | None = None  # given only for an index to serve from, which counts every event

    def __call__(self) -> None:
        card = ModelCard.open(self.model)
        if self.dataset:
            self._write_index(Dataset.open(self.dataset), card)
        else:
            self._write_model_tables(card)

    def _write_index(self, data: Dataset, card: ModelCard) -> None:
        """An evaluation's index is from training rows alone, so that no target can reach it."""
        if self.moment is None:
            log, until = data.training_log(), data.training_end()
        else:
            log, until = data.whole_log, self.moment
        _, events = number_log(data.protocol, card.catalogue, log)
        Index.build(replace(events, until=until), self.sources).write(self.out)

    def _write_model_tables(self, card: ModelCard) -> None:
        import torch  # which the driver that plans this job does not need

        from tta4sr.inference.engine import Engine

        build = Engine.load(self.model, torch.device("cpu")).tables.build
        tables = {
            str(source): {name: table.numpy() for name, table in build(source).items()}
            for source in self.sources
        }
        TableFile(self.out, card.fingerprint).write(tables)
