"""NARM. Li et al., "Neural Attentive Session-based Recommendation", CIKM 2017."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tta4sr.backbones.base import BuiltIn
from tta4sr.backbones.layers import PackedGRU
from tta4sr.backbones.layout import Layout


class NARM(BuiltIn):
    """Predicts from a GRU's last state and a weighted sum of all its states (with no softmax)."""

    causal = True
    depth: int = 1
    hidden: int = 128
    dropout: float = 0.25
    output_dropout: float = 0.5

    def add_layers(self) -> None:
        self.gru = PackedGRU(self.width, self.hidden, self.depth)
        self.from_step = nn.Linear(self.hidden, self.hidden, bias=False)
        self.from_last = nn.Linear(self.hidden, self.hidden, bias=False)
        self.weigh = nn.Linear(self.hidden, 1, bias=False)
        self.output = nn.Linear(2 * self.hidden, self.width, bias=False)
        for layer in self.from_step, self.from_last, self.weigh, self.output:
            nn.init.xavier_normal_(layer.weight)

    def states(self, tokens: Tensor, layout: Layout) -> Tensor:
        steps = self.gru.states(F.dropout(tokens, self.dropout, self.training), layout)
        parts = map(layout.split, (steps, self.from_step(steps), self.from_last(steps)))
        sums = []
        for group, from_step, from_last in zip(*parts, strict=True):
            pairs = (from_last[:, :, None] + from_step[:, None]).sigmoid_()
            sums.append((self.weigh(pairs)[..., 0].tril() @ group).flatten(0, 1))
        return self._predict(torch.cat(sums), steps)

    def encode_packed(self, tokens: Tensor, layout: Layout) -> Tensor:
        steps = self.gru.states(F.dropout(tokens, self.dropout, self.training), layout)
        last = steps.index_select(0, layout.last)
        pairs = self.from_last(last).index_select(0, layout.owners)
        weights = self.weigh(pairs.addmm_(steps, self.from_step.weight.T).sigmoid_())
        sums = [group.sum(1) for group in layout.split(weights * steps)]
        return self._predict(torch.cat(sums), last)

    def _predict(self, sums: Tensor, last: Tensor) -> Tensor:
        return self.output(
            F.dropout(torch.cat([sums, last], 1), self.output_dropout, self.training)
        )
