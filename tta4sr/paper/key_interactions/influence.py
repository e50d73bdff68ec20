"""Labels as key the interactions whose removal changes the backbone's scores most."""

from collections import Counter

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.protocol import Requests
from tta4sr.errors import InputError
from tta4sr.inference.engine import Engine, guarded_on_gpu
from tta4sr.paper.key_interactions.labels import InfluenceJob, Labeller
from tta4sr.parts.views.batch import Views


class InfluenceLabeller(Labeller):
    def __init__(self, job: InfluenceJob, device: torch.device) -> None:
        super().__init__(job)
        self.influence = Influence(Engine.load(job.model, device))
        self.numbers = self.influence.engine.model.catalogue.numbers(self.dataset.items["item_id"])

    def select(self, cases: Requests) -> tuple[pa.Array, Sequences, Counter[str]]:
        given = cases.histories
        known = given.translate(self.numbers)
        positions = np.arange(len(given.values)) - given.offsets[given.owners]
        chosen = positions[self.numbers[given.values] != PAD][self.influence.is_key(known)]
        return cases.user_ids, Sequences.from_lengths(chosen, known.lengths // 2), Counter()


class Influence:
    """An event's influence is the variance, over the catalogue, of the change in the scores when
    it is removed. A shift of all scores changes no ranking, and does not count.

    Scores are linear in the state, so that is a quadratic form in the state's change, and no
    score is ever computed.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        table = engine.views.table.rows
        mean = table.mean(0)
        tiles = (tile - mean for tile in table.split(engine.budget.tile_items))
        self.covariance = sum(tile.T @ tile for tile in tiles) / engine.items

    def is_key(self, histories: Sequences) -> np.ndarray:
        """True at the floor(n/2) most influential events of each history. The later wins a tie."""
        owners, events = histories.owners, np.arange(len(histories.values))
        order = np.lexsort((-events, -self.of(histories), owners))
        is_key = np.empty(len(events), dtype=bool)
        is_key[order] = events - histories.offsets[owners] < histories.lengths[owners] // 2
        return is_key

    def of(self, histories: Sequences) -> np.ndarray:
        """A value per event. It is 0 before the model's window, and in a one-event history."""
        return guarded_on_gpu(self._within_budget)(self.engine, histories)

    def _within_budget(self, engine: Engine, histories: Sequences) -> np.ndarray:
        influence = np.zeros(len(histories.values), dtype=np.float32)
        # A removal lets one more item into the window.
        widths = histories.lengths.clip(max=engine.model.backbone.window + 1)
        for width in np.unique(widths[widths > 1]).tolist():
            ends = histories.offsets[1:][widths == width]
            size = max(1, engine.budget.events // ((width + 1) * (width + 8)))
            for start in range(0, len(ends), size):
                events = ends[start : start + size, None] - width + np.arange(width)
                moved = self._leave_one_out(engine.to_device(histories.values[events]))
                influence[events] = moved.cpu().numpy()
        if not np.isfinite(influence).all():
            raise InputError("the model gives NaN or infinite scores")
        return influence

    @torch.inference_mode()
    def _leave_one_out(self, items: Tensor) -> Tensor:
        """[users, width] items -> their influences."""
        width = items.shape[1]
        removed = torch.eye(width + 1, width, dtype=torch.bool, device=items.device)
        views = Views(items[:, None].masked_fill(removed, PAD))  # the last view is the original
        states, _ = self.engine.views.encoder(views, self.engine.budget.tokens)
        change = states[:, :-1] - states[:, -1:]
        return ((change @ self.covariance) * change).sum(2)
