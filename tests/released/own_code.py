"""A user's backbone and operator, which the released files name by import path."""

from torch import nn

from tta4sr import PAD, Backbone, Views, operator


class MeanOfItems(Backbone):
    window = 6

    def __init__(self, items, width):
        super().__init__()
        self.table = nn.Embedding(items, width)
        self.head = nn.Linear(width, items)

    def embed(self, items):
        return self.table(items)

    def encode(self, embedded):
        return embedded.mean(1) + embedded[:, -1]

    def item_table(self):
        return self.head.weight

    def item_bias(self):
        return self.head.bias


@operator
def thin_out(batch, ratio=0.5, m=3):
    removed = batch.choose(batch.share(ratio), m) & (batch.ages > 0)
    return Views(batch.items.masked_fill(removed, PAD))
