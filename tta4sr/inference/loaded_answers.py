"""The tables of a model's one-item answers on a device: read from a file, or else computed."""

from contextlib import nullcontext
from functools import cached_property
from time import perf_counter

import torch
from torch import Tensor

from tta4sr.backbones.base import Backbone
from tta4sr.backbones.opaque import Opaque
from tta4sr.core import plugins
from tta4sr.errors import InputError
from tta4sr.inference.budget import Budget
from tta4sr.inference.candidates import Candidates
from tta4sr.inference.encoding import Encoder
from tta4sr.inference.tf32 import without_tf32
from tta4sr.parts.evidence.forms import Form
from tta4sr.parts.evidence.registry import Source
from tta4sr.parts.model_tables.base import Answer
from tta4sr.parts.model_tables.one_item import OneItemAnswers
from tta4sr.parts.model_tables.opaque import OpaqueAnswers
from tta4sr.parts.model_tables.table_file import Stored, TableFile
from tta4sr.parts.scores import Scores
from tta4sr.parts.views.batch import Views
from tta4sr.policy.abilities import Abilities
from tta4sr.policy.text import Part


class LoadedAnswers:
    def __init__(self, backbone: Backbone, candidates: Candidates, device: torch.device) -> None:
        self.backbone, self.candidates, self.device = backbone, candidates, device
        self.file: TableFile | None = None
        self.seconds = 0.0  # spent on the tables, which no one pass should be charged for
        self._kinds: dict[Source, Answer] = {}

    def add_to(self, scores: Scores, histories: Tensor, part: Part) -> None:
        assert part.source
        self.kind(part.source).add_to(scores, histories, **dict(part.settings))

    def form(self, part: Part) -> Form | None:
        assert part.source
        return self.kind(part.source).built_in_form(**dict(part.settings))

    @torch.inference_mode()
    def kind(self, source: Source) -> Answer:
        if source not in self._kinds:
            started = perf_counter()
            arrays = self._stored.pop(str(source), {})
            tables = {name: torch.from_numpy(one).to(self.device) for name, one in arrays.items()}
            make = plugins.load(source.path)
            self._kinds[source] = make(tables or self.build(source), len(self.candidates))
            self.seconds += perf_counter() - started
        return self._kinds[source]

    @torch.inference_mode()
    def build(self, source: Source) -> dict[str, Tensor]:
        interface = self.backbone.interface if isinstance(self.backbone, Opaque) else None
        part = Part.of(source.name, dict(source.settings))
        Abilities(self.candidates.in_model, interface).check([part])
        with nullcontext() if self.device.type == "cpu" else without_tf32():
            return plugins.load(source.path).build(self._answers, **dict(source.settings))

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
