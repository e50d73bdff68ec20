"""A batch of histories on the device, and the views that an operator makes of it."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from tta4sr import plugins
from tta4sr.augment.batch import Batch, Views
from tta4sr.errors import InputError
from tta4sr.policy.text import Part
from tta4sr.sequences import PAD


@dataclass(frozen=True)
class Requests:
    histories: Tensor  # [users, width] candidate numbers, with PAD on the left
    for_model: Batch  # the same without the items that the model does not know
    is_blank: Tensor | None = None  # [users], true where that leaves nothing

    @property
    def known(self) -> Tensor:
        """Like `histories`, with only the items that the model knows."""
        items = self.for_model.items[:, 0]
        return items if self.is_blank is None else items.masked_fill(self.is_blank[:, None], PAD)

    def reseeded(self, item_keys: Tensor, seed: int) -> Self:
        old = self.for_model
        new = Batch.of(old.items[:, 0], item_keys, seed, old.nearest)
        return replace(self, for_model=replace(new, is_key=old.is_key))

    def views(self, part: Part) -> list[Views]:
        with plugins.blaming(f"{part} raised") if part.is_users_own else nullcontext():
            made = plugins.load(part.path)(self.for_model, **dict(part.settings))
        groups = made if isinstance(made, list) else [made]
        for views in groups:
            if not isinstance(views, Views) or views.items.shape[:-2] != self.histories.shape[:1]:
                raise InputError(f"{part} must return Views with items of [users, views, width]")
            if views.items.is_floating_point():
                raise InputError(f"{part} must return Views whose items are integers")
        return groups


def check_weights(weights: Tensor, part: Part) -> None:
    """`weights` are those of each user's views, divided by their sum."""
    if weights.isfinite().all():
        return
    if weights.isnan().any():
        raise InputError(f"{part} left a user without any view; one item must survive")
    raise InputError(f"{part} gave a user's views weights that sum to 0")
