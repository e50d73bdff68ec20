"""Users' own backbones, for a working copy to be made of."""

import torch
from torch import nn

from tta4sr import Backbone, ScoresOnly


class Untied(Backbone):
    """Row 0 is padding, and items are scored by other vectors than those that embed them."""

    window = 5

    def __init__(self, items):
        super().__init__()
        self.embedding = nn.Embedding(items + 1, 8, padding_idx=0)
        self.dropout = nn.Dropout(0.5)
        self.lstm = nn.LSTM(8, 12, batch_first=True)
        self.head = nn.Linear(12, items + 1)

    def embed(self, items):
        return self.embedding(items + 1)

    def encode(self, embedded):
        return self.lstm(self.dropout(embedded))[0][:, -1]

    def item_table(self):
        return self.head.weight[1:]

    def item_bias(self):
        return self.head.bias[1:]


class WithoutGradient(Untied):
    def encode(self, embedded):
        return super().encode(torch.from_numpy(embedded.numpy()))


class Bag(nn.EmbeddingBag, ScoresOnly):
    def __init__(self, items):
        super().__init__(items, items)
