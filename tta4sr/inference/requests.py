"""A batch of histories on the device, and the views that an operator makes of it."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from torch import Tensor

from tta4sr.core import plugins
from tta4sr.core.sequences import PAD
from tta4sr.errors import InputError
from tta4sr.parts.views.batch import Batch, Views
from tta4sr.parts.views.repeatable import is_repeatable
from tta4sr.policy.text import Part

_repeatable: set[object] = set()  # the cases that `_check_repeatable` has passed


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
        if part.is_users_own:
            _check_repeatable(part, self.for_model)
        return _views(part, self.for_model)


def _views(part: Part, batch: Batch) -> list[Views]:
    with plugins.blaming(f"{part} raised") if part.is_users_own else nullcontext():
        made = plugins.load(part.path)(batch, **dict(part.settings))
    groups = made if isinstance(made, list) else [made]
    for views in groups:
        if not isinstance(views, Views) or views.items.shape[:-2] != batch.items.shape[:1]:
            raise InputError(f"{part} must return Views with items of [users, views, width]")
        if views.items.is_floating_point():
            raise InputError(f"{part} must return Views whose items are integers")
    return groups


def _check_repeatable(part: Part, batch: Batch) -> None:
    """Once for each doubling of the length, since a short history may leave nothing to chance."""
    case = plugins.load(part.path), part.settings, batch.items.shape[2].bit_length()
    if case not in _repeatable and not is_repeatable(partial(_views, part), batch):
        raise InputError(
            f"{part} makes different views of one history at one seed, so what is served would "
            "not be what was judged; in place of torch's, NumPy's or Python's random numbers, "
            "use batch.choose, batch.below or batch.position_keys"
        )
    _repeatable.add(case)


def check_weights(weights: Tensor, part: Part) -> None:
    """`weights` are those of each user's views, divided by their sum."""
    if weights.isfinite().all():
        return
    if weights.isnan().any():
        raise InputError(f"{part} left a user without any view; one item must survive")
    raise InputError(f"{part} gave a user's views weights that sum to 0")
