"""A model that shows no embeddings: an ONNX graph, or a torch module with only a forward pass."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.base import Backbone
from tta4sr.backbones.card import Interface
from tta4sr.core import plugins
from tta4sr.core.sequences import MASK, PAD
from tta4sr.errors import InputError

_HISTORIES = 32  # per call on a CPU. More would leave the cache, and be slower
_SCORES = 2**23  # per call on a CPU, of which a model may give a row for every position
_GPU_FACTOR = 16
_FILTERED = -1e8  # a score below this is a mark, such as -1e9, for an item that is not to be shown


class Network(nn.Module):
    """What computes the scores, in the model's own numbers."""

    batch: int | None = None  # if it takes only that many histories at once
    width: int | None = None  # if it takes only histories that are padded to that length
    takes_mask = False
    takes_length = False

    def forward(self, histories: Tensor, is_item: Tensor, mask_marks_padding: bool) -> Tensor:
        """[batch, width] twice -> [batch, columns], or [batch, width, columns]."""
        raise NotImplementedError


class TorchNetwork(Network):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, histories: Tensor, is_item: Tensor, mask_marks_padding: bool) -> Tensor:
        with plugins.as_input_error(f"{type(self.module).__name__}.forward raised"):
            scores = self.module(histories)
        if not isinstance(scores, Tensor):
            raise InputError(f"forward must return the scores alone, not a {type(scores).__name__}")
        return scores


class Opaque(Backbone):
    """It has none of a backbone's three stages, only `scores`."""

    numbers: Tensor

    def __init__(self, network: Network, interface: Interface, items: int) -> None:
        super().__init__()
        self.network, self.interface, self.items = network, interface, items
        self.window = interface.window
        specials, pad = interface.specials, [*interface.pads, 0][0]
        numbers = torch.arange(items + len(specials))
        numbers = numbers[~torch.isin(numbers, torch.tensor(specials, dtype=torch.long))]
        # Our MASK and PAD are -2 and -1, so they index the two places at the end.
        mask = pad if interface.mask is None else interface.mask
        self.register_buffer("numbers", torch.cat([numbers, torch.tensor([mask, pad])]), False)
        self._scores_each = items * self.window  # until the model has shown its output

    def changed(self, **changes: Any) -> "Opaque":
        """The same network behind another interface."""
        return Opaque(self.network, replace(self.interface, **changes), self.items).eval()

    @property
    def histories_per_call(self) -> int:
        factor = 1 if self.numbers.is_cpu else _GPU_FACTOR
        most = max(1, factor * min(_HISTORIES, _SCORES // self._scores_each))
        return self.network.batch or (1 if self.interface.one_at_a_time else most)

    def scores(self, histories: Tensor) -> Tensor:
        """[n, width] items, none empty and with PAD on the left -> [n, items] logits."""
        rows = self.all_columns(histories)
        if rows.shape[1] != self.items:  # or else its special tokens have no columns
            first, last = self.numbers[[0, self.items - 1]].tolist()
            is_one_run = last - first == self.items - 1  # and then needs no copy
            rows = rows[:, slice(first, last + 1) if is_one_run else self.numbers[: self.items]]
        if self.interface.gives_probabilities:
            rows = rows.clamp(min=1e-37).log_()
        if not rows.amax() < torch.inf:
            raise InputError("the model gives NaN or infinite scores")
        if rows.amin() < _FILTERED:  # such marks would swamp a mean or a blend
            lowest = rows.masked_fill(rows < _FILTERED, torch.inf).amin(1, keepdim=True)
            rows = rows.maximum(lowest.nan_to_num(posinf=0) - 1)
        return rows

    def all_columns(self, histories: Tensor) -> Tensor:
        """The model's own output after each history."""
        if (lowest := int(histories.min())) < MASK or (
            lowest == MASK and self.interface.mask is None
        ):
            raise InputError("this model has no token for a masked or blanked item")
        histories = histories[:, -self.window :]
        if self.interface.padding != "none":
            return self._call(F.pad(histories, (self.window - histories.shape[1], 0), value=PAD))
        lengths, order = (histories != PAD).sum(1).sort(stable=True)
        sizes, counts = (part.tolist() for part in lengths.unique(return_counts=True))
        groups = zip(histories[order].split(counts), sizes, strict=True)
        return torch.cat([self._call(group[:, -size:]) for group, size in groups])[order.argsort()]

    def _call(self, histories: Tensor) -> Tensor:
        if self.interface.padding == "right":
            histories = histories.gather(1, (histories == PAD).argsort(dim=1, stable=True))
        pieces = list(map(self._call_once, histories.split(self.histories_per_call)))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces)

    def _call_once(self, histories: Tensor) -> Tensor:
        count = len(histories)
        spare = histories[:1].expand((self.network.batch or count) - count, -1)
        histories = torch.cat([histories, spare])
        is_item = histories != PAD
        output = self.network(self.numbers[histories], is_item, self.interface.mask_marks_padding)
        if output.shape[:-1] not in (is_item.shape[:1], is_item.shape, (len(is_item), 1)):
            raise InputError(
                f"the model gave {list(output.shape)} for histories of {list(is_item.shape)}, "
                "where a row of scores is needed for each history, or for each of its positions"
            )
        self._scores_each = output[0].numel()
        if output.ndim == 3:
            is_right = self.interface.padding == "right" and output.shape[1] > 1
            output = output[range(len(output)), is_item.sum(1) - 1 if is_right else -1]
        return output[:count].float()
