"""Does an opaque model fit the dataset better with another padding, or with its ids a line up or
down? Such a mistake raises no error, and may even beat chance, so the only test is to try."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tta4sr.backbones.model import Model
from tta4sr.backbones.opaque import Opaque
from tta4sr.core.sequences import Sequences
from tta4sr.errors import InputError
from tta4sr.importing.id_check import sample_transitions
from tta4sr.inference.engine import Engine
from tta4sr.policy.rules import Rules

_STANDARD_ERRORS = 4
_LEAST_GAIN = 0.05  # in the mean log rank, so about 5% of a typical rank

_PADDED = {
    "left": "it is padded on the left",
    "right": "it is padded on the right",
    "none": "it is not padded",
}


@dataclass(frozen=True)
class InterfaceCheck:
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
        return sample_transitions(self.training, self.backbone.window)

    def _log_ranks(self, backbone: Opaque) -> np.ndarray:
        """An interface that the model cannot run ranks every target last."""
        histories, targets = self._transitions
        try:
            engine = Engine(replace(self.model, backbone=backbone))
            return np.log(engine.ranks(histories, targets, rules=Rules(keep_seen=True)))
        except (InputError, IndexError, RuntimeError):
            return np.full(len(targets), np.log(backbone.items))
