"""Do imported weights belong to a dataset? Weights with the right shape and the wrong item ids
load without complaint and then recommend at random, so the only test is to use them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tta4sr.core.sequences import Sequences
from tta4sr.inference.engine import Engine
from tta4sr.policy.rules import Rules

_TRANSITIONS = 1000  # pairs of a history and its next item
_STANDARD_ERRORS = 3  # wrong ids pass by luck about once in a thousand imports
# Wrong ids are seldom fully random: on the public datasets their AUC reaches 0.55.
_NEAR_CHANCE = 0.65
_TRAINED = 0.8  # a trained model does better than this on its own training data


@dataclass(frozen=True)
class IdCheck:
    transitions: int
    auc: float  # the mean share of unseen items that the next item outscores; chance is 0.5
    error: float  # an upper bound on the standard error of `auc` if the ids are scrambled

    @property
    def verdict(self) -> Literal["fits", "near chance", "unclear"]:
        margin = _STANDARD_ERRORS * self.error
        if self.auc > max(_NEAR_CHANCE, 0.5 + margin):
            return "fits"
        return "near chance" if self.auc + margin < _TRAINED else "unclear"


def check_ids(engine: Engine, training: Sequences, shared: np.ndarray) -> IdCheck:
    """Score a seeded sample of training transitions against the items where `shared` is true."""
    histories, targets = sample_transitions(training, engine.model.backbone.window)
    seen = np.unique(histories.owners * engine.items + histories.values) // engine.items
    unseen = shared.sum() - 1 - np.bincount(seen, minlength=len(histories))
    ranks = engine.ranks(histories, targets, rules=Rules(allowed=shared))
    # Targets already in the history are skipped: even an untrained model scores those highly.
    usable = (ranks <= engine.items) & (unseen > 0)
    if not usable.any():
        return IdCheck(0, 0.5, 0.5)
    auc = 1 - ((ranks[usable] - 1) / unseen[usable]).mean()
    # Scrambled ids give each item one random row, so transitions to one item rise and fall
    # together. Each item counts as a single draw, uniform over the places among the unseen.
    shares = np.bincount(targets[usable]) / usable.sum()
    variance = (1 + 2 / unseen[usable]).mean() / 12
    return IdCheck(int(usable.sum()), float(auc), float(np.sqrt(variance * (shares**2).sum())))


def sample_transitions(training: Sequences, window: int) -> tuple[Sequences, np.ndarray]:
    counts = (training.lengths - 1).clip(min=0)
    ends, total = counts.cumsum(), int(counts.sum())
    drawn = np.random.default_rng(0).choice(total, min(total, _TRANSITIONS), replace=False)
    rows = ends.searchsorted(drawn, "right")
    stops = drawn - (ends - counts)[rows] + 1
    histories = training.slices(rows, (stops - window).clip(min=0), stops)
    return histories, training.values[training.offsets[rows] + stops]
