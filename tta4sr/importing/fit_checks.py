"""Do imported weights fit a dataset? Wrong item ids, ids that are a line off and the wrong padding
all load without complaint. So the model is tried on the training data, and against any top-k lists
from the system that it came from.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from torch import Tensor

from tta4sr import limits, storage
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model
from tta4sr.backbones.opaque import Opaque
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError
from tta4sr.inference.engine import Engine
from tta4sr.policy.rules import CandidateMask

_TRANSITIONS = 1000  # pairs of a history and its next item
_STANDARD_ERRORS = 3  # wrong ids pass by luck about once in a thousand imports
# Wrong ids are seldom fully random: on the public datasets their AUC reaches 0.55.
_NEAR_CHANCE = 0.65
_TRAINED = 0.8  # a trained model does better than this on its own training data

# By how much one way of reading a model must fit better than another, to be taken as right.
_GAIN_ERRORS = 4  # standard errors
_LEAST_GAIN = 0.05  # in the mean log rank, so about 5% of a typical rank

_PADDED = {
    "left": "it is padded on the left",
    "right": "it is padded on the right",
    "none": "it is not padded",
}
_ALL_COLUMNS = "export it with a score for each line of --item-ids"
_NEAR_TIE = 1e-4  # relative to a list's largest score, since two systems round differently
_EXTRA_PLACES = 20  # past a list's end, where an item may tie with its last


@dataclass(frozen=True)
class IdCheck:
    """Weights with the right shape and the wrong item ids recommend at random."""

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
    histories, targets = _sample_transitions(training, engine.model.backbone.window)
    seen = np.unique(histories.owners * engine.items + histories.values) // engine.items
    unseen = shared.sum() - 1 - np.bincount(seen, minlength=len(histories))
    ranks = engine.ranks(histories, targets, rules=CandidateMask(allowed=shared))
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


def _sample_transitions(training: Sequences, window: int) -> tuple[Sequences, np.ndarray]:
    counts = (training.lengths - 1).clip(min=0)
    ends, total = counts.cumsum(), int(counts.sum())
    drawn = np.random.default_rng(0).choice(total, min(total, _TRANSITIONS), replace=False)
    rows = ends.searchsorted(drawn, "right")
    stops = drawn - (ends - counts)[rows] + 1
    histories = training.slices(rows, (stops - window).clip(min=0), stops)
    return histories, training.values[training.offsets[rows] + stops]


def _is_clear(gain: np.ndarray) -> bool:
    return len(gain) >= 30 and gain.mean() >= max(
        _LEAST_GAIN, _GAIN_ERRORS * gain.std() / len(gain) ** 0.5
    )


@dataclass(frozen=True)
class Chooser:
    """Narrows down the ways to read a model: by the original system's lists, then by their fit."""

    data: Dataset
    verify: str | None  # the lists' file

    def __call__(self, models: dict[str, Model]) -> dict[str, Model]:
        """The best first, and then those that are not clearly worse."""
        if self.verify and len(models) > 1:
            differing = dict.fromkeys(models, np.inf)
            for name, model in models.items():
                with suppress(InputError):  # if all fail, the later checks say why
                    lists = ReferenceLists.read(self.verify, model.catalogue)
                    differing[name] = len(differing_lines(Engine(model), lists))
            fewest = min(differing.values())
            models = {name: model for name, model in models.items() if differing[name] == fewest}
        return self._best_fitting(models) if len(models) > 1 else models

    def _best_fitting(self, models: dict[str, Model]) -> dict[str, Model]:
        """By ranks. A likelihood would favour the wrong model where the right one is too sure."""
        window = max(model.backbone.window for model in models.values())
        histories, targets = _sample_transitions(self.data.training(), window)
        ranks = {}
        for name, model in models.items():
            numbers = model.catalogue.numbers(self.data.items["item_id"])
            ranks[name] = _log_ranks(model, histories.translate(numbers), numbers[targets])
        ranked = sorted(ranks, key=lambda name: ranks[name].sum())
        return {
            name: models[name] for name in ranked if not _is_clear(ranks[name] - ranks[ranked[0]])
        }


def _log_ranks(model: Model, histories: Sequences, targets: np.ndarray) -> np.ndarray:
    """A model that cannot run ranks every target last."""
    try:
        return np.log(Engine(model).ranks(histories, targets, rules=CandidateMask(keep_seen=True)))
    except (InputError, IndexError, RuntimeError):
        return np.full(len(targets), np.log(len(model.catalogue)))


class _ShiftedScores(Opaque):
    """As if the export had cut off a column at the other end, such as by `scores[:, 1:]`."""

    def __init__(self, backbone: Opaque, shift: int) -> None:
        super().__init__(backbone.network, backbone.interface, backbone.items)
        self.shift = shift

    def all_columns(self, histories: Tensor) -> Tensor:
        return super().all_columns(histories).roll(self.shift, 1)


@dataclass(frozen=True)
class InterfaceCheck:
    """Does an opaque model fit better with another padding, or with its ids or its scores a line up
    or down? With such a mistake it may still beat chance."""

    model: Model
    backbone: Opaque  # the model's
    training: Sequences

    def with_fitting_mask(self) -> Model:
        """A mask input may mark the items or the padding, and a graph does not say which."""
        if not self.backbone.network.takes_mask:
            return self.model
        # Each is judged on its better side, so that a wrong --padding is not blamed on the mask.
        sides = [self.backbone.interface.padding, *self._other_sides]
        fits = {
            marks: min(
                self._log_ranks(self.backbone.changed(mask_marks_padding=marks, padding=side)).sum()
                for side in sides
            )
            for marks in (False, True)
        }
        backbone = self.backbone.changed(mask_marks_padding=bool(fits[True] < fits[False]))
        return replace(self.model, backbone=backbone)

    def find_mistake(self) -> tuple[str, str] | None:
        """The finding and its remedy, if another interface fits clearly better."""
        others = {
            (_PADDED[side], f"give --padding {side}"): self.backbone.changed(padding=side)
            for side in self._other_sides
        }
        for shift, remedy in (1, "add the missing line"), (-1, "remove the extra line"):
            finding = f"every id is one line further {'down' if shift > 0 else 'up'}"
            others[finding, f"--item-ids is shifted: {remedy} at its top"] = self._shifted(shift)
            finding = (
                f"its scores start one line {'later' if shift > 0 else 'earlier'} than its ids"
            )
            others[finding, _ALL_COLUMNS] = _ShiftedScores(self.backbone, shift)
        given = self._log_ranks(self.backbone)
        gains = {words: given - self._log_ranks(other) for words, other in others.items()}
        (finding, remedy), gain = max(gains.items(), key=lambda pair: pair[1].sum())
        if not _is_clear(gain):
            return None
        before, after = np.exp([given.mean(), (given - gain).mean()])
        ranks = f"the next item's typical rank goes from {before:,.0f} to {after:,.0f}"
        return f"the model fits the dataset better if {finding} ({ranks})", remedy

    @property
    def _other_sides(self) -> list[str]:
        interface = self.backbone.interface
        sides = ["left", "right"] if interface.pads or interface.padding != "none" else []
        sides += [] if self.backbone.network.width else ["none"]
        return [side for side in sides if side != interface.padding]

    def _shifted(self, shift: int) -> Opaque:
        """As if a line had gone from the end of the id file to its top, or the other way."""
        shifted = self.backbone.changed()
        lines = shifted.items + len(shifted.interface.specials)
        shifted.numbers = (shifted.numbers + shift) % lines
        return shifted

    @cached_property
    def _transitions(self) -> tuple[Sequences, np.ndarray]:
        return _sample_transitions(self.training, self.backbone.window)

    def _log_ranks(self, backbone: Opaque) -> np.ndarray:
        return _log_ranks(replace(self.model, backbone=backbone), *self._transitions)


@dataclass(frozen=True)
class ReferenceLists:
    lines: np.ndarray
    histories: Sequences
    tops: Sequences

    @classmethod
    def read(cls, location: str, catalogue: Catalogue) -> Self:
        """JSON Lines of {"history": [ids, oldest first], "top": [ids, best first]}."""
        numbered = enumerate(storage.read_bytes(location).splitlines(), 1)
        texts = {number: text for number, text in numbered if text.strip()}
        if not 1 <= len(texts) <= limits.VERIFY_LISTS:
            raise InputError(f"{location} must hold 1 to {limits.VERIFY_LISTS:,} lists")
        pairs = [_parse(text, f"{location}, line {number}") for number, text in texts.items()]
        lines, columns = np.array(list(texts)), []
        for lists in zip(*pairs, strict=True):
            ids = [str(item) for row in lists for item in row]
            numbers = catalogue.numbers(pa.array(ids))
            column = Sequences.from_lengths(numbers, [len(row) for row in lists])
            if len(unknown := np.flatnonzero(numbers == PAD)):
                raise InputError(
                    f"{location}, line {lines[column.owners[unknown[0]]]}: the model has no item "
                    f"{ids[unknown[0]][:40]!r}; use item ids, and leave padding out"
                )
            columns.append(column)
        return cls(lines, *columns)


def _parse(text: bytes, where: str) -> tuple[list, list]:
    try:
        row = json.loads(text)
        history, top = row["history"], row["top"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f'{where} is not JSON like {{"history": [...], "top": [...]}}') from error
    for name, ids, limit in ("history", history, limits.HISTORY_LENGTH), ("top", top, limits.TOP):
        if not (isinstance(ids, list) and 1 <= len(ids) <= limit):
            raise InputError(f"{where}: {name} must be a list of 1 to {limit:,} item ids")
    return history, top


def differing_lines(engine: Engine, lists: ReferenceLists) -> np.ndarray:
    """The lines whose list is not the model's own, up to the order of near-ties."""
    tops, histories = lists.tops.to_lists(), lists.histories.to_lists()
    # Either the system leaves seen items out, or leaving them out changes none of these lists.
    keep_seen = any(set(top) & set(seen) for top, seen in zip(tops, histories, strict=True))
    k = int(lists.tops.lengths.max()) + _EXTRA_PLACES
    items, scores = engine.top(lists.histories, k, rules=CandidateMask(keep_seen=keep_seen))
    return lists.lines[[not _agrees(*row) for row in zip(tops, items, scores, strict=True)]]


def _agrees(theirs: list[int], ours: np.ndarray, scores: np.ndarray) -> bool:
    score_of = dict(zip(ours.tolist(), scores.tolist(), strict=True))
    if len(set(theirs) & score_of.keys()) < len(theirs):
        return False
    best = scores[: len(theirs)]
    gaps = best - [score_of[item] for item in theirs]
    return bool(np.abs(gaps).max() <= _NEAR_TIE * np.abs(best).max())
