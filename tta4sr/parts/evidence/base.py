"""What a kind of evidence must do for tta4sr to use it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tta4sr.core import plugins
from tta4sr.errors import InputError
from tta4sr.parts.evidence.events import Events, Tables
from tta4sr.parts.scores import Dense, Histories, Scores, TablePart, TableScorer

# (a moment, voters) -> the tables of the events before then. Neighbours are only the voters' rows
IncrementalBuilder = Callable[[int, np.ndarray], Tables]


class Evidence(TablePart):
    """A kind of evidence: `build` counts a log into tables, and `score` reads them.

    tta4sr stores the tables and loads them as tensors into `self.tables`. Further parameters of
    either method, with a number or one word as their default, can be set in a policy's text.
    """

    is_tta4sr_evidence = True

    def __init__(self, tables: dict[str, Tensor]) -> None:
        self.tables = tables

    @staticmethod
    def build(events: Events) -> Tables:
        """Named arrays of numbers, each [items] or [items, width]."""
        raise NotImplementedError

    def score(self, histories: Tensor) -> Tensor:
        """[users, width] item numbers, oldest first -> [users, items], or [items] for all alike.

        An entry of PAD stands for no item.
        """
        raise NotImplementedError

    def make_scorer(self, **settings: Any) -> TableScorer:
        """Calls `score`. The built-in kinds score in cheaper ways."""
        return partial(self._add_rows, settings)

    def _add_rows(self, settings: dict[str, Any], scores: Scores, histories: Histories) -> None:
        name = f"{type(self).__name__}.score"

        def rows_of_scores(rows: Tensor | slice) -> Tensor:
            given = histories.items[rows].clone()
            with plugins.as_input_error(f"{name} raised"):
                found = self.score(given, **settings)
            shape = len(given), scores.items
            if not isinstance(found, Tensor) or found.shape not in (shape, shape[1:]):
                raise InputError(f"{name} must return a tensor of [users, items] or [items]")
            if not (found := found.to(scores.ops.device, torch.float32)).isfinite().all():
                raise InputError(f"{name} gave NaN or infinite scores")
            return found.expand(shape)

        scores.add_term(Dense(rows_of_scores))


class Incremental(Evidence):
    """A built-in kind that a replay brings up to date by adding the latest events.

    `build` is one such step over the whole log, so what is served equals what was replayed.
    """

    @staticmethod
    def follow(events: Events, **settings: Any) -> IncrementalBuilder:
        """`events` is the whole log. Each call of the result may use only its earlier part."""
        raise NotImplementedError

    @classmethod
    def build(cls, events: Events, **settings: Any) -> Tables:
        until = events.until
        if until is None:
            until = 1 if events.times is None else int(events.times.max(initial=0)) + 1
        return cls.follow(events, **settings)(until, np.arange(len(events.item_ids)))
