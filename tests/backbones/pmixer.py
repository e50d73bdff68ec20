"""A padded forward pass with the tensor names and the steps of pmixer/SASRec.pytorch."""

import torch
from torch import nn
from torch.nn import functional as F


class Padded(nn.Module):
    def __init__(self, items, variant, heads=1, window=8, width=12, depth=2, dropout=0.0):
        super().__init__()
        self.variant, self.window, self.drop = variant, window, nn.Dropout(dropout)

        def each(make):
            return nn.ModuleList(make() for _ in range(depth))

        def convolutions():
            return nn.ModuleDict({name: nn.Conv1d(width, width, 1) for name in ("conv1", "conv2")})

        is_first = variant == "zeroed"
        self.item_emb = nn.Embedding(items + 1, width, padding_idx=0)
        self.pos_emb = nn.Embedding(window + (not is_first), width, None if is_first else 0)
        self.attention_layernorms = each(lambda: nn.LayerNorm(width, 1e-8))
        self.attention_layers = each(lambda: nn.MultiheadAttention(width, heads, dropout))
        self.forward_layernorms = each(lambda: nn.LayerNorm(width, 1e-8))
        self.forward_layers = each(convolutions)
        self.last_layernorm = nn.LayerNorm(width, 1e-8)
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.xavier_normal_(weight)
        if not is_first:
            self.item_emb.weight.data[0] = self.pos_emb.weight.data[0] = 0

    def states(self, rows):
        """[batch, length] items from 1 -> [window, batch, width]."""
        rows = F.pad(rows, (self.window - rows.shape[1], 0)).T
        places, kept = torch.arange(self.window)[:, None], 1
        if self.variant == "zeroed":
            kept = (rows != 0)[..., None]
        else:
            places = (places + 1) * (rows != 0)
        x = self.item_emb(rows) * self.item_emb.embedding_dim**0.5 + self.pos_emb(places)
        x = self.drop(x) * kept
        for layer in range(len(self.forward_layers)):
            x = self.block(layer, x) * kept
        return self.last_layernorm(x)

    def block(self, layer, x):
        first, second = self.attention_layernorms[layer], self.forward_layernorms[layer]
        future = torch.ones(self.window, self.window, dtype=torch.bool).triu(1)

        def attend(queries, keys):
            return self.attention_layers[layer](queries, keys, keys, attn_mask=future)[0]

        def feed(x):
            conv1, conv2 = self.forward_layers[layer].values()
            return self.drop(conv2(self.drop(conv1(x.permute(1, 2, 0))).relu())).permute(2, 0, 1)

        if self.variant == "pre-norm":
            x = x + attend(first(x), first(x))
            return x + feed(second(x))
        if self.variant == "post-norm":
            x = first(x + attend(x, x))
            return second(x + feed(x))
        x = second(first(x) + attend(first(x), x))
        return x + feed(x)

    def forward(self, rows):
        return self.states(rows)[-1] @ self.item_emb.weight.T
