"""One history's top items on a CPU, without the machinery of batches.

What a policy adds for everyone is summed once. `none` and the parts that have a form then take a
few calls of NumPy and the kernels. Any other part goes through the engine as a batch of one.
"""

from typing import Any

import numpy as np
import torch
from numpy import ndarray

from tta4sr import kernels
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.inference.engine import Engine
from tta4sr.inference.request_lists import RequestLists
from tta4sr.inference.view_scores import ViewScorer
from tta4sr.kernels.product_table import ProductTable
from tta4sr.parts.evidence.forms import Form, Taste, Voting
from tta4sr.parts.scores import Scores
from tta4sr.policy.rules import Rules
from tta4sr.policy.text import Part, Policy

_FIRST_ROW = np.zeros(1, np.int64)


class OneRequest:
    """Valid while the engine's evidence stays as it is. Threads may share one."""

    @torch.inference_mode()
    def __init__(self, engine: Engine, policy: Policy, seed: int, rules: Rules) -> None:
        self.engine, self.policy, self.seed, self.rules = engine, policy, seed, rules
        self.vectors: dict[ProductTable, list[tuple[Taste | _Original, Part]]] = {}
        self.votings: list[tuple[Voting, Part]] = []
        self.others: list[Part] = []
        self.bias: ndarray | None = None
        if engine.device.type == "cpu" and kernels.usable():
            self._sort_parts()

    def top(
        self, history: list[int], k: int, lists: RequestLists | None = None
    ) -> tuple[list[int], list[float]]:
        """As `Engine.top`, without the padding. A blend is summed in another order, so its scores
        may differ in the last digit."""
        in_model = self.engine.candidates.in_model
        known = [item for item in history if item < in_model]
        if self.bias is None or not known:
            given = k, self.policy, self.seed, self.rules, lists
            (items,), (values,) = self.engine.top(Sequences.from_lists([history]), *given)
            return items[items != PAD].tolist(), values[items != PAD].tolist()
        from tta4sr.kernels.selection import largest

        whole = np.array(history, np.int64)
        row = self._scores(
            whole, whole if len(known) == len(history) else np.array(known, np.int64)
        )
        if not self.rules.keep_seen:
            row[0].put(whole, -np.inf)
        if lists:
            row[~lists.permitted(_FIRST_ROW, row.size)] = -np.inf
        values, items = largest(row, min(k, row.size))
        pairs = zip(items[0].tolist(), values[0].tolist(), strict=True)
        best = sorted((pair for pair in pairs if pair[1] > -np.inf), key=lambda pair: -pair[1])
        return [item for item, _ in best], [value for _, value in best]

    def _scores(self, whole: ndarray, known: ndarray) -> ndarray:
        """[1, candidates]. Only evidence reads the items that the model does not know."""
        from tta4sr.kernels.products import multiply

        assert self.bias is not None
        row = self.bias.copy()
        vectors: dict[ProductTable, Any] = dict.fromkeys(self.vectors, 0)
        for table, forms in self.vectors.items():
            for form, part in forms:
                vectors[table] += form.of_one(whole if part.is_evidence else known) * part.weight
        for voting, part in self.votings:
            voting.add_to_one(row, whole if part.is_evidence else known, part.weight)
        if self.others:
            self._add_others(row, vectors, whole)
        # Last, since the tables push all else out of the cache.
        for table, vector in vectors.items():
            multiply(vector[None], table.panels, row, row, 0)
        return row

    @torch.inference_mode()
    def _add_others(self, row: ndarray, vectors: dict[ProductTable, Any], history: ndarray) -> None:
        engine = self.engine
        requests = engine.requests(Sequences(history, np.array([0, len(history)])), self.seed)
        scores = Scores(1, engine.items, engine.device)
        for part in self.others:
            scores.add(engine.part_scores(requests, part), part.weight)
        for table in [table for table in scores.products if table.panels is not None]:
            vectors[table] = (
                vectors.get(table, 0) + table.as_left_side(scores.products.pop(table))[0]
            )
        scores.add_to(torch.from_numpy(row), slice(0, 1), 0, 1)

    def _sort_parts(self) -> None:
        engine = self.engine
        self.policy.check_needs_no_labels()
        example = engine.requests(Sequences.from_lists([[0]]), self.seed)
        shared = engine.exclusions(example, self.policy, self.rules)
        for part in self.policy.parts:
            form = self._form(part)
            if isinstance(form, Voting):
                self.votings.append((form, part))
            elif form and form.table.panels is not None:
                self.vectors.setdefault(form.table, []).append((form, part))
            elif not part.is_operator and (own := engine.part_scores(example, part)).is_plain:
                shared.add(own, part.weight)
            else:
                self.others.append(part)
        bias = torch.zeros(engine.items) if shared.bias is None else shared.bias
        self.bias = bias.float().numpy()[None]

    def _form(self, part: Part) -> "Form | _Original | None":
        engine, views = self.engine, self.engine.scorer
        if not part.is_operator:
            return engine.index.form(part) if part.is_evidence else engine.answers.form(part)
        if part.name == "none" and part.average == "logits" and isinstance(views, ViewScorer):
            return _Original(views, part) if views.encoder.compiled and views.bias is None else None
        return None


class _Original:
    """The part `none`."""

    def __init__(self, views: ViewScorer, part: Part) -> None:
        self.views, self.part, self.table = views, part, views.table

    def of_one(self, history: ndarray) -> ndarray:
        assert self.views.encoder.compiled
        state = self.views.encoder.compiled.of_one(history)
        self.views.check_finite(float(state.dot(state)) ** 0.5, self.part)
        return state
