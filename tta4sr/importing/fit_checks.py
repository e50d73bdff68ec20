"""Do imported weights fit a dataset? Wrong item ids, ids that are a line off and the wrong padding
all load without complaint. So the model is tried on the training data, and against any top-k lists
from the system that it came from.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import torch

from tta4sr import limits, storage
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.layout import Layout
from tta4sr.backbones.model import Model
from tta4sr.backbones.opaque import Opaque
from tta4sr.core.sequences import PAD, Sequences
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
_LEAST_GAIN = 0.05  # in the mean log of a rank or a probability, so about 5% of a typical one
_WORST_LOSS = 30.0  # also that of an item which the model does not know

_PADDED = {
    "left": "it is padded on the left",
    "right": "it is padded on the right",
    "none": "it is not padded",
}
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


def best_fitting(models: Mapping[str, Model], training: Sequences, ids: pa.Array) -> list[str]:
    """The names of the best model and of those that are not clearly worse, the best first.

    `ids` are the items of `training`. Models that score alike count once.
    """
    histories, targets = _sample_transitions(training, limits.WINDOW)
    if not len(targets):
        return list(models)
    losses: dict[str, np.ndarray] = {}
    for name, model in models.items():
        numbers = model.catalogue.numbers(ids)
        loss = np.full(len(targets), _WORST_LOSS)
        with suppress(InputError):  # if none can run, the later checks say why
            loss = _losses(model, histories.translate(numbers), numbers[targets])
        if not any(np.array_equal(loss, other) for other in losses.values()):
            losses[name] = loss
    ranked = sorted(losses, key=lambda name: losses[name].sum())
    return [name for name in ranked if not _is_clear(losses[name] - losses[ranked[0]])]


@torch.inference_mode()
def _losses(model: Model, histories: Sequences, targets: np.ndarray) -> np.ndarray:
    """Each target's cross-entropy, which tells models apart even where their ranks are equal."""
    backbone, items = model.backbone, len(model.catalogue)
    losses = np.full(len(targets), _WORST_LOSS)
    rows = np.flatnonzero((targets != PAD) & (histories.lengths > 0))
    rows, step = rows[histories.lengths[rows].argsort()], max(1, min(256, 2**24 // items))
    for some in (rows[start : start + step] for start in range(0, len(rows), step)):
        given = histories.take(some).latest(backbone.window)
        if isinstance(backbone, Opaque):
            scores = backbone.scores(torch.from_numpy(given.padded()).long())
        else:
            tokens, bias = (
                backbone.embed(torch.from_numpy(given.values).long()),
                backbone.item_bias(),
            )
            states = backbone.encode_packed(tokens, Layout(given.lengths, tokens.device))
            scores = states @ backbone.item_table().T + (0 if bias is None else bias)
        losses[some] = -scores.log_softmax(1)[range(len(some)), targets[some]].numpy()
    return np.fmin(losses, _WORST_LOSS)


@dataclass(frozen=True)
class InterfaceCheck:
    """Does an opaque model fit better with another padding, or with its ids a line up or down?
    With such a mistake it may still beat chance."""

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
        """An interface that the model cannot run ranks every target last."""
        histories, targets = self._transitions
        try:
            engine = Engine(replace(self.model, backbone=backbone))
            return np.log(engine.ranks(histories, targets, rules=CandidateMask(keep_seen=True)))
        except (InputError, IndexError, RuntimeError):
            return np.full(len(targets), np.log(backbone.items))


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
