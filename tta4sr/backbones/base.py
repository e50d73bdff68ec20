"""What a next-item model must do for tta4sr to use it."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.layout import Layout
from tta4sr.sequences import BLANK, MASK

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
        """[width], what `mask` puts in an item's place. Seeded and untrained unless overridden."""
        like = self.embed(torch.zeros(1, dtype=torch.long, device=self.item_table().device))[0]
        return seeded_mask(len(like)).to(like)

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        """[tokens, width] -> [sequences, hidden]. Not public: it may change in any release."""
        return torch.cat([self.encode(group) for group in layout.split(tokens)])

    def embedding_table(self, items: int, device: torch.device) -> Tensor:
        """[N, width]. Not public."""
        return self.embed(torch.arange(items, device=device))

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        """`embed` for views, which may hold MASK and BLANK beside items."""
        embedded = self.embed(tokens.clamp(min=0))
        embedded = torch.where((tokens == MASK)[..., None], self.mask_embedding(), embedded)
        return embedded.masked_fill((tokens == BLANK)[..., None], 0)


class BuiltIn(Backbone):
    """A backbone that ships with tta4sr: one table embeds and scores, and input comes packed.

    `config` holds the constructor's arguments, which is all that a MODEL needs to rebuild it.
    """

    causal: ClassVar[bool] = False  # True if `states` exists: no step sees a later item

    def __init__(self, arguments: dict[str, Any]) -> None:
        """`arguments` is `locals()` at the top of the subclass's constructor."""
        super().__init__()
        config = self.config = {
            k: v for k, v in arguments.items() if k not in ("self", "__class__")
        }
        self.window = config["window"]
        self.table = nn.Parameter(torch.randn(config["items"], config["width"]) * INIT_STD)
        self.mask = nn.Parameter(seeded_mask(config["width"]))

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


def seeded_mask(width: int) -> Tensor:
    return torch.randn(width, generator=torch.Generator().manual_seed(0)) * INIT_STD
