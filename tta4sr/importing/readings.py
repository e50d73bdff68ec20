"""Would an opaque model do better if it were spoken to otherwise? A wrong padding side or id file
raises no error, and may even beat chance, so the only test is to try the others."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tta4sr.backbones.model import Model
from tta4sr.backbones.opaque import Opaque
from tta4sr.errors import InputError
from tta4sr.importing.id_check import sample_transitions
from tta4sr.inference.engine import Engine
from tta4sr.policy.rules import Rules
from tta4sr.sequences import Sequences

_STANDARD_ERRORS = 4
_LEAST_GAIN = 0.05  # in the mean log rank, so about 5% of a typical rank


@dataclass(frozen=True)
class Readings:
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
                self._log_ranks(self._changed(mask_marks_padding=marks, padding=side)).sum()
                for side in sides
            )
            for marks in (False, True)
        }
        backbone = self._changed(mask_marks_padding=bool(fits[True] < fits[False]))
        return replace(self.model, backbone=backbone)

    def better_one(self) -> tuple[str, str] | None:
        """The finding and its remedy, if another reading fits the training data clearly better."""
        others = {
            (f"it is padded on the {side}", f"give --padding {side}"): self._changed(padding=side)
            for side in self._other_sides
        }
        for shift, remedy in (1, "add the missing line"), (-1, "remove the extra line"):
            finding = f"every id is one line further {'down' if shift > 0 else 'up'}"
            others[finding, f"--item-ids is shifted: {remedy} at its top"] = self._shifted(shift)
        given = self._log_ranks(self.backbone)
        gains = {words: given - self._log_ranks(other) for words, other in others.items()}
        (finding, remedy), gain = max(gains.items(), key=lambda pair: pair[1].sum())
        if len(gain) < 30 or gain.mean() < max(
            _LEAST_GAIN, _STANDARD_ERRORS * gain.std() / len(gain) ** 0.5
        ):
            return None
        before, after = np.exp([given.mean(), (given - gain).mean()])
        ranks = f"the next item's typical rank goes from {before:,.0f} to {after:,.0f}"
        return f"the model fits the dataset better if {finding} ({ranks})", remedy

    @property
    def _other_sides(self) -> list[str]:
        interface = self.backbone.interface
        can_pad = interface.pads or interface.padding != "none"
        return [side for side in ("left", "right") if can_pad and side != interface.padding]

    def _changed(self, **changes: Any) -> Opaque:
        interface = replace(self.backbone.interface, **changes)
        return Opaque(self.backbone.network, interface, self.backbone.items)

    def _shifted(self, shift: int) -> Opaque:
        """As if a line had gone from the end of the id file to its top, or the other way."""
        shifted = self._changed()
        lines = shifted.items + len(shifted.interface.specials)
        shifted.numbers = (shifted.numbers + shift) % lines
        return shifted

    @cached_property
    def _transitions(self) -> tuple[Sequences, np.ndarray]:
        return sample_transitions(self.training, self.backbone.window)

    def _log_ranks(self, backbone: Opaque) -> np.ndarray:
        """A reading that the model cannot run ranks every target last."""
        histories, targets = self._transitions
        try:
            engine = Engine(replace(self.model, backbone=backbone))
            return np.log(engine.ranks(histories, targets, rules=Rules(keep_seen=True)))
        except (InputError, IndexError, RuntimeError):
            return np.full(len(targets), np.log(backbone.items))
