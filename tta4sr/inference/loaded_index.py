"""An evidence index on a device, which scores in the engine's candidate numbers."""

import pyarrow.compute as pc
import torch
from torch import Tensor

from tta4sr import plugins
from tta4sr.errors import InputError
from tta4sr.evidence.base import Evidence
from tta4sr.evidence.index import Index
from tta4sr.evidence.registry import Source
from tta4sr.inference.candidates import Candidates
from tta4sr.policy.text import Part
from tta4sr.scores import Dense, Scores
from tta4sr.sequences import PAD


class LoadedIndex:
    def __init__(self, index: Index | None, candidates: Candidates, device: torch.device) -> None:
        self.tables, self.device = index.tables if index else {}, device
        self._kinds: dict[Source, Evidence] = {}
        self.index_rows: Tensor | None = None  # of each candidate, or PAD; None if they are equal
        if index and not index.item_ids.equals(candidates.ids):
            rows = pc.index_in(candidates.ids, index.item_ids).fill_null(PAD).to_numpy()
            self.index_rows, self.size = torch.tensor(rows).long().to(device), len(index.item_ids)

    def kind(self, source: Source) -> Evidence:
        if source not in self._kinds:
            if str(source) not in self.tables:
                raise InputError(
                    f"{source} needs an evidence index that holds it; build one with "
                    "`tta4sr refresh`"
                )
            arrays = self.tables[str(source)].items()
            tensors = {name: torch.from_numpy(array).to(self.device) for name, array in arrays}
            with plugins.blaming(f"loading {source} raised"):
                self._kinds[source] = plugins.load(source.path)(tensors)
        return self._kinds[source]

    def add_to(self, scores: Scores, histories: Tensor, part: Part) -> None:
        assert part.source
        kind, rows = self.kind(part.source), self.index_rows
        settings = dict(pair for pair in part.settings if pair not in part.source.settings)
        if rows is None:
            kind.add_to(scores, histories, **settings)
            return

        # The index was built for other weights, which number the items otherwise. It scores in
        # its own numbers, and a candidate that it lacks gets 0.
        own = Scores(scores.users, self.size, self.device)
        kind.add_to(own, torch.where(histories == PAD, PAD, rows[histories]), **settings)

        def renumbered(users: Tensor | slice) -> Tensor:
            tile = torch.empty(len(histories[users]), own.items, device=own.device)
            return own.fill(tile, users, 0)[:, rows] * (rows != PAD)

        scores.add_term(Dense(renumbered))
