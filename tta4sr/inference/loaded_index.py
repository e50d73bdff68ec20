"""An evidence index on a device, which scores in the engine's candidate numbers."""

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from tta4sr import plugins
from tta4sr.errors import InputError
from tta4sr.evidence.base import Evidence, Tables
from tta4sr.evidence.index import Index
from tta4sr.evidence.registry import Source
from tta4sr.inference.candidates import Candidates
from tta4sr.policy.text import Part
from tta4sr.scores import Dense, Scores
from tta4sr.sequences import PAD


class LoadedIndex:
    def __init__(self, index: Index | None, candidates: Candidates, device: torch.device) -> None:
        self.candidates, self.device = candidates, device
        self.tables: dict[str, Tables] = {}
        # For tables that number the items otherwise: each candidate's row or PAD, and their length.
        self._renumbered: dict[str, tuple[Tensor, int]] = {}
        self._kinds: dict[str, Evidence] = {}
        for name, tables in index.tables.items() if index else ():
            self.put(name, tables, index and index.item_ids)

    def put(self, name: str, tables: Tables, item_ids: pa.Array | None = None) -> None:
        """Add or replace one source's tables. `item_ids` are their rows, if not the candidates."""
        self.tables[name] = tables
        self._kinds.pop(name, None)
        self._renumbered.pop(name, None)
        if item_ids is not None and not item_ids.equals(self.candidates.ids):
            rows = pc.index_in(self.candidates.ids, item_ids).fill_null(PAD).to_numpy()
            self._renumbered[name] = torch.tensor(rows).long().to(self.device), len(item_ids)

    def kind(self, source: Source) -> Evidence:
        if (name := str(source)) not in self._kinds:
            if name not in self.tables:
                remedy = "build one with `tta4sr refresh`"
                raise InputError(f"{name} needs an evidence index that holds it; {remedy}")
            arrays = self.tables[name].items()
            tensors = {key: torch.from_numpy(array).to(self.device) for key, array in arrays}
            with plugins.blaming(f"loading {name} raised"):
                self._kinds[name] = plugins.load(source.path)(tensors)
        return self._kinds[name]

    def add_to(self, scores: Scores, histories: Tensor, part: Part) -> None:
        assert part.source
        kind = self.kind(part.source)
        settings = dict(pair for pair in part.settings if pair not in part.source.settings)
        if str(part.source) not in self._renumbered:
            kind.add_to(scores, histories, **settings)
            return

        # The tables were built for other weights, or before the latest items appeared. They score
        # in their own numbers, and a candidate that they lack gets 0.
        rows, size = self._renumbered[str(part.source)]
        own = Scores(scores.users, size, self.device)
        kind.add_to(own, torch.where(histories == PAD, PAD, rows[histories]), **settings)

        def renumbered(users: Tensor | slice) -> Tensor:
            tile = torch.empty(len(histories[users]), size, device=own.device)
            return own.fill(tile, users, 0)[:, rows] * (rows != PAD)

        scores.add_term(Dense(renumbered))
