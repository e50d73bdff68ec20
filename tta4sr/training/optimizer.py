"""Adam over one flat gradient, which workers add up in a single call."""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    """Calls torch's `adam` function: its Adam class spends seconds importing the compiler."""

    def __init__(self, module: nn.Module, learning_rate: float) -> None:
        self.learning_rate = learning_rate
        self.weights: list[Tensor] = list(module.parameters())
        self.gradient = self.weights[0].new_zeros(sum(map(torch.numel, self.weights)))
        self.moments = self.gradient.new_zeros(2, len(self.gradient))
        self.steps = self.gradient.new_zeros(len(self.weights))
        self._gradients = self._per_weight(self.gradient)
        self._means, self._squares = map(self._per_weight, self.moments)
        for weight, gradient in zip(self.weights, self._gradients, strict=True):
            weight.grad = gradient

    @torch.no_grad()
    def step(self) -> None:
        adam(
            self.weights,
            self._gradients,
            self._means,
            self._squares,
            [],
            list(self.steps),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )
        self.gradient.zero_()

    def _per_weight(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split([weight.numel() for weight in self.weights])
        return [piece.view_as(weight) for piece, weight in zip(pieces, self.weights, strict=True)]
