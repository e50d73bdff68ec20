"""An evidence index on a device, which scores in the engine's candidate numbers."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from tta4sr.core import plugins
from tta4sr.core.sequences import PAD
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates
from tta4sr.kernels.product_table import ProductTable
from tta4sr.parts.evidence.base import Evidence, Tables
from tta4sr.parts.evidence.forms import Form
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.evidence.registry import Source
from tta4sr.parts.scores import Dense, Scores
from tta4sr.policy.text import Part


class LoadedIndex:
    def __init__(self, index: Index | None, candidates: Candidates, device: torch.device) -> None:
        self.candidates, self.device = candidates, device
        self.tables: dict[str, Tables] = {}
        self._renumbered: dict[str, _Renumbering] = {}
        self._kinds: dict[str, Evidence] = {}
        for name, tables in index.tables.items() if index else ():
            self.put(name, tables, index and index.item_ids)

    def put(self, name: str, tables: Tables, item_ids: pa.Array | None = None) -> None:
        """Add or replace one source's tables. `item_ids` are their rows, if not the candidates."""
        if self.tables.get(name) is tables:
            return
        self.tables[name] = tables
        self._kinds.pop(name, None)
        self._renumbered.pop(name, None)
        if item_ids is not None and not item_ids.equals(self.candidates.ids):
            rows = pc.index_in(self.candidates.ids, item_ids).fill_null(PAD).to_numpy()
            self._renumbered[name] = _Renumbering(
                torch.tensor(rows).long().to(self.device), len(item_ids)
            )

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

    def form(self, part: Part) -> Form | None:
        assert part.source
        form = self.kind(part.source).built_in_form(**_for_scoring(part))
        return None if str(part.source) in self._renumbered else form

    def add_to(self, scores: Scores, histories: Tensor, part: Part) -> None:
        assert part.source
        kind, settings = self.kind(part.source), _for_scoring(part)
        if renumbering := self._renumbered.get(str(part.source)):
            own = Scores(scores.users, renumbering.size, self.device)
            kind.add_to(
                own, torch.where(histories == PAD, PAD, renumbering.rows[histories]), **settings
            )
            renumbering.add(own, scores)
        else:
            kind.add_to(scores, histories, **settings)


def _for_scoring(part: Part) -> dict[str, Any]:
    assert part.source
    return dict(pair for pair in part.settings if pair not in part.source.settings)


@dataclass(frozen=True)
class _Renumbering:
    """For tables that were built for other weights, or before the latest items appeared. They score
    in their own numbers, and a candidate that they lack gets 0."""

    rows: Tensor  # each candidate's row of the tables, or PAD
    size: int
    products: dict[ProductTable, ProductTable] = field(default_factory=dict)  # renumbered once

    def add(self, own: Scores, scores: Scores) -> None:
        for table, vectors in own.products.items():
            if table not in self.products:
                self.products[table] = ProductTable(self._by_candidate(table.rows.T).T)
            scores.add_product(vectors, self.products[table])
        if own.terms or own.bias is not None:
            scores.add_term(Dense(partial(self._rows_of_scores, replace(own, products={}))))

    def _rows_of_scores(self, own: Scores, users: Tensor | slice) -> Tensor:
        height = len(range(own.users)[users] if isinstance(users, slice) else users)
        return self._by_candidate(
            own.fill(torch.empty(height, self.size, device=own.device), users, 0)
        )

    def _by_candidate(self, columns: Tensor) -> Tensor:
        return columns[:, self.rows] * (self.rows != PAD)
