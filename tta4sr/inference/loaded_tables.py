"""The tables that a policy's parts score from, on a device and in the engine's candidate numbers.

Evidence comes from an index, or from a replay. The model's tables come from a file, and are
computed from the model where the file lacks them.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from tta4sr.backbones.base import Backbone
from tta4sr.backbones.opaque import Opaque
from tta4sr.core import plugins
from tta4sr.core.sequences import PAD
from tta4sr.errors import InputError
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.model_scores import Encoder
from tta4sr.parts.evidence.events import Tables
from tta4sr.parts.model_tables.kinds import ModelTable
from tta4sr.parts.model_tables.one_item import OneItemAnswers, OpaqueAnswers
from tta4sr.parts.model_tables.table_file import Stored, TableFile
from tta4sr.parts.registry import Source
from tta4sr.parts.scores import Dense, Histories, ProductTable, Scores, TablePart, TableScorer
from tta4sr.parts.views.batch import Views
from tta4sr.policy.abilities import Abilities
from tta4sr.policy.text import Part


class LoadedTables:
    def __init__(self, backbone: Backbone, candidates: Candidates, device: torch.device) -> None:
        self.backbone, self.candidates, self.device = backbone, candidates, device
        self.evidence: dict[str, Tables] = {}  # by the text of their source
        self.file: TableFile | None = None
        self.seconds = 0.0  # spent on the model's tables, which no one pass should be charged for
        self._loaded: dict[str, TablePart] = {}
        self._renumbered: dict[str, _Renumbering] = {}

    def put(self, name: str, tables: Tables, item_ids: pa.Array | None = None) -> None:
        """Add or replace one source's evidence. `item_ids` are its rows, if not the candidates."""
        if self.evidence.get(name) is tables:
            return
        self.evidence[name] = tables
        self._loaded.pop(name, None)
        self._renumbered.pop(name, None)
        if item_ids is not None and not item_ids.equals(self.candidates.ids):
            rows = pc.index_in(self.candidates.ids, item_ids).fill_null(PAD).to_numpy()
            self._renumbered[name] = _Renumbering(
                torch.tensor(rows).long().to(self.device), len(item_ids)
            )

    @torch.inference_mode()
    def scorer(self, part: Part) -> TableScorer:
        """Valid until the part's tables are replaced."""
        assert part.source
        if (name := str(part.source)) not in self._loaded:
            self._loaded[name] = self._load(part.source)
        settings: dict[str, Any] = dict(set(part.settings) - set(part.source.settings))
        scorer, renumbering = self._loaded[name].make_scorer(**settings), self._renumbered.get(name)
        return partial(renumbering.add_to, scorer) if renumbering else scorer

    @torch.inference_mode()
    def build(self, source: Source) -> dict[str, Tensor]:
        """One of the model's tables."""
        interface = self.backbone.interface if isinstance(self.backbone, Opaque) else None
        part = Part.of(source.name, dict(source.settings))
        Abilities(self.candidates.in_model, interface).check([part])
        return plugins.load(source.path).build(self._answers, **dict(source.settings))

    def _load(self, source: Source) -> TablePart:
        name, kind = str(source), plugins.load(source.path)
        loaded: TablePart
        if issubclass(kind, ModelTable):
            started = perf_counter()
            tables = self._on_device(self._stored.pop(name, {})) or self.build(source)
            loaded = kind(tables, len(self.candidates))
            self.seconds += perf_counter() - started
        elif name in self.evidence:
            tables = self._on_device(self.evidence[name])
            with plugins.as_input_error(f"loading {name} raised"):
                loaded = kind(tables)
        else:
            remedy = "build one with `tta4sr refresh`"
            raise InputError(f"{name} needs an evidence index that holds it; {remedy}")
        return loaded

    def _on_device(self, tables: Tables) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array).to(self.device) for name, array in tables.items()}

    @cached_property
    def _stored(self) -> Stored:
        return self.file.read() if self.file else {}

    @cached_property
    def _answers(self) -> OneItemAnswers | OpaqueAnswers:
        items = torch.arange(self.candidates.in_model, device=self.device)
        if isinstance(self.backbone, Opaque):
            return OpaqueAnswers(self.backbone.scores, items)
        states = Encoder(self.backbone)(Views(items[:, None, None]), Budget.tokens)[0][:, 0]
        if not states.isfinite().all():
            raise InputError("the model gives NaN or infinite scores for some one-item histories")
        bias = self.backbone.item_bias()
        bias = torch.zeros_like(states[:, 0]) if bias is None else bias.detach()
        return OneItemAnswers(states, self.backbone.item_table().detach(), bias)


@dataclass(frozen=True)
class _Renumbering:
    """For tables that were built for other weights, or before the latest items appeared. They score
    in their own numbers, and a candidate that they lack gets 0."""

    rows: Tensor  # each candidate's row of the tables, or PAD
    size: int
    products: dict[ProductTable, ProductTable] = field(default_factory=dict)  # renumbered once

    def add_to(self, scorer: TableScorer, scores: Scores, histories: Histories) -> None:
        own = Scores(scores.users, self.size, scores.ops)
        items = histories.items
        scorer(own, histories._replace(items=torch.where(items == PAD, PAD, self.rows[items])))
        for table, vectors in own.products.items():
            if table not in self.products:
                self.products[table] = ProductTable(self._by_candidate(table.rows.T).T)
            scores.add_product(vectors, self.products[table])
        if own.bias is not None:
            scores.add_bias(self._by_candidate(own.bias))
        if own.terms:
            terms = replace(own, products={}, bias=None)
            scores.add_term(Dense(partial(self._rows_of_scores, terms)))

    def _rows_of_scores(self, own: Scores, users: Tensor | slice) -> Tensor:
        height = len(range(own.users)[users] if isinstance(users, slice) else users)
        tile = torch.empty(height, self.size, dtype=torch.float32, device=own.ops.device)
        return self._by_candidate(own.fill(tile, users, 0))

    def _by_candidate(self, columns: Tensor) -> Tensor:
        return columns[..., self.rows] * (self.rows != PAD)
