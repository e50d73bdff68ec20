"""What a next-item model must do for tta4sr to use it."""

from dataclasses import asdict, dataclass
from typing import ClassVar, dataclass_transform

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.layout import Layout
from tta4sr.core.sequences import BLANK, MASK

INIT_STD = 0.02


class Backbone(nn.Module):
    """Three stages: `embed` items, `encode` them to one vector, score it against `item_table`.

    Items are numbered 0..N-1. A backbone is never handed padding; one that was trained with
    padding adds its own in `encode`.
    """

    window: int = 50  # how many of the latest items the model reads

    def embed(self, items: Tensor) -> Tensor:
        """[...] item numbers -> [..., width]."""
        raise NotImplementedError

    def encode(self, embedded: Tensor) -> Tensor:
        """[batch, length, width], oldest first and all equally long -> [batch, hidden]."""
        raise NotImplementedError

    def item_table(self) -> Tensor:
        """[N, hidden]. An item's score is its row times the encoded vector."""
        raise NotImplementedError

    def item_bias(self) -> Tensor | None:
        """[N], added to the scores."""
        return None

    def mask_embedding(self) -> Tensor:
        """[width], the embedding of a masked item. By default a fixed random vector."""
        example = self.embed(torch.zeros(1, dtype=torch.long, device=self.item_table().device))[0]
        return seeded_mask(len(example)).to(example)

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[tokens, width] -> [sequences, hidden]. Not public: it may change in any release."""
        return torch.cat([self.encode(group) for group in layout.split(tokens)])

    def embedding_table(self, items: int, device: torch.device) -> Tensor:
        """[N, width], every item's embedding. Not public."""
        return self.embed(torch.arange(items, device=device))

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        """Like `embed`, but also takes MASK (the mask embedding) and BLANK (zeros)."""
        embedded = self.embed(tokens.clamp(min=0))
        embedded = torch.where((tokens == MASK)[..., None], self.mask_embedding(), embedded)
        return embedded.masked_fill((tokens == BLANK)[..., None], 0)


class ScoresOnly:
    """Add this base to a torch module whose `forward` turns [batch, length] item numbers into
    scores. A model folder may come from anywhere, so it can name only classes that are marked."""


@dataclass_transform(eq_default=False)
@dataclass(eq=False, repr=False)
class BuiltIn(Backbone):
    """A backbone that ships with tta4sr. One table both embeds and scores the items.

    Every subclass is a dataclass: its annotated attributes are the constructor's arguments.
    `config` holds their values, which a saved model needs to rebuild the backbone. One that has
    CPU kernels also defines `for_kernels`, which returns a TreeEncoder.
    """

    causal: ClassVar[bool] = False  # True if `states` exists: no step sees a later item
    ends_in_norm: ClassVar[bool] = False  # True if a layer norm is its last step
    items: int
    width: int = 64
    window: int = 50

    def __init_subclass__(cls) -> None:
        if cls.__annotations__:  # otherwise it inherits its constructor
            dataclass(cls, eq=False, repr=False)

    def __post_init__(self) -> None:
        super().__init__()
        self.config = asdict(self)
        self.table = parameter(self.items, self.width)
        self.mask = nn.Parameter(seeded_mask(self.width))
        self.add_layers()

    def add_layers(self) -> None:
        """Create every weight but the item table and the mask embedding."""
        raise NotImplementedError

    def embed(self, items: Tensor) -> Tensor:
        return F.embedding(items, self.table)

    def encode(self, embedded: Tensor) -> Tensor:
        layout = Layout.uniform(embedded.shape[0], embedded.shape[1], embedded.device)
        return self.encode_packed(embedded.flatten(0, 1), layout)

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        return self.states(tokens, layout)[layout.last]

    def states(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[tokens, width] -> [tokens, hidden]: the prediction after every token, for training."""
        raise NotImplementedError

    def item_table(self) -> Tensor:
        return self.table

    def embedding_table(self, items: int, device: torch.device) -> Tensor:
        return self.table.detach()

    def mask_embedding(self) -> Tensor:
        return self.mask


def parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * INIT_STD)


def seeded_mask(width: int) -> Tensor:
    return torch.randn(width, generator=torch.Generator().manual_seed(0)) * INIT_STD
