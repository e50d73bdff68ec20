"""The copy of a model that `adapt` keeps current, and the updates that move it on.

An update is a dict of tensors, with only the rows that changed. A whole copy is one update too.
"""

from typing import Self

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr import storage
from tta4sr.backbones.base import Backbone
from tta4sr.backbones.layout import Layout
from tta4sr.backbones.model import Model, build

Tensors = dict[str, Tensor]
_COUNT_FLOOR = 0.05


class WorkingCopy(Backbone):
    """Any backbone, with an item table that has room for new items. Their rows start as zeros.

    The weights learn who likes what. What is popular changes faster, and a count follows it better,
    so the bias is the log of each item's fading count.
    """

    def __init__(self, model: Model, room: int) -> None:
        super().__init__()
        outputs, self.window = model.backbone.item_table().detach(), model.backbone.window
        inputs = model.backbone.embedding_table(len(outputs), outputs.device)
        self.network = build(model.name, model.config).to(outputs.device).requires_grad_(False)
        self.network.eval().load_state_dict(model.backbone.state_dict())
        self.items, self.width, self.hidden = len(outputs), inputs.shape[1], outputs.shape[1]
        # A row is an item's embedding, and then the vector that scores it, unless they are tied.
        rows = outputs if torch.equal(inputs, outputs) else torch.cat([inputs, outputs], 1)
        self.table = F.pad(rows, (0, 0, 0, room - self.items))
        self.counts = self.table.new_zeros(room)

    def embed(self, items: Tensor) -> Tensor:
        return F.embedding(items, self.table)[..., : self.width]

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        return self.network.encode_packed(tokens, layout)

    def item_table(self) -> Tensor:
        return self.table[: self.items, -self.hidden :]

    def item_bias(self) -> Tensor:
        return (self.counts[: self.items] + _COUNT_FLOOR).log()

    def embedding_table(self, items: int, device: torch.device) -> Tensor:
        return self.table[:items, : self.width]

    def mask_embedding(self) -> Tensor:
        return self.network.mask_embedding()

    @torch.no_grad()
    def update(self, changes: Tensors) -> Self:
        """The `counted` items become known, and gain `counts` after all have faded by `decay`.
        `rows` get `table`, and other weights the tensors of their own names."""
        new = {name: tensor.to(self.table.device) for name, tensor in changes.items()}
        self.items = max(self.items, int(new["counted"].max()) + 1)
        self.counts.mul_(new["decay"])[new["counted"]] += new["counts"]
        if "rows" in new:
            self.table[new["rows"]] = new["table"]
        for name, weight in self.named_parameters():
            weight.copy_(new.get(name, weight))
        return self.eval()  # a backbone then drops what it has cached of its weights

    def whole(self, weights: Tensors) -> Tensors:
        """The one update that makes this copy of the model, if only these `weights` have moved."""
        every = torch.arange(self.items)
        counts = {"counted": every, "counts": self.counts[: self.items], "decay": torch.zeros(())}
        return cloned(counts | weights | {"rows": every, "table": self.table[: self.items]})


def cloned(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}


def write_tensors(location: str, **groups: Tensors) -> None:
    named = {f"{group}/{name}": x for group, own in groups.items() for name, x in own.items()}
    storage.write_bytes(location, safetensors.torch.save(named))


def read_tensors(location: str, group: str) -> Tensors:
    with storage.local_copy(location) as path, safetensors.safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith(f"{group}/")]  # noqa: SIM118
        return {name.partition("/")[2]: file.get_tensor(name) for name in names}
