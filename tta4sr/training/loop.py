"""The training loop and its checkpoint. It knows no Ray: workers meet through torch.distributed."""

import copy
import json
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from time import monotonic

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from tta4sr import storage
from tta4sr.backbones.base import BuiltIn
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.backbones.model import Model, build
from tta4sr.core.accuracy import per_request
from tta4sr.core.ids import hash_ids
from tta4sr.core.sequences import Sequences
from tta4sr.data.protocol import Requests
from tta4sr.errors import InputError
from tta4sr.inference.engine import Engine
from tta4sr.policy.rules import CandidateMask
from tta4sr.training.augmentation import Augmenter
from tta4sr.training.batches import Epoch, WorkerGroup
from tta4sr.training.job import Point, Recipe, best, last_epoch
from tta4sr.training.losses import Objective, build_loss


class Trainer:
    """Every random stream is a function of (seed, epoch, step), so `state()` and the curve are all
    that a run needs to go on exactly as it would have."""

    def __init__(
        self,
        recipe: Recipe,
        catalogue: Catalogue,
        histories: Sequences,
        validation: Requests | None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.recipe = recipe
        self.histories = histories
        self.validation = validation
        self.group = WorkerGroup.current()
        self.curve: list[Point] = []
        torch.manual_seed(recipe.seed)
        backbone = build(recipe.backbone, {"items": len(catalogue), **recipe.sizes})
        assert isinstance(backbone, BuiltIn)
        # The weights that are validated and saved are a running average of the trained ones.
        self.averaged = copy.deepcopy(backbone).to(device).eval().requires_grad_(False)
        self.best = Model(recipe.backbone, backbone.config, copy.deepcopy(self.averaged), catalogue)
        self.backbone = backbone.to(device).train()
        self.weights = list(self.backbone.parameters())
        self.gradient = _flat_gradient(self.weights)
        self.optimizer = torch.optim.Adam(self.weights, recipe.learning_rate, fused=True)
        self.loss = build_loss(recipe, histories, len(catalogue))
        self.item_keys = torch.from_numpy(hash_ids(catalogue.ids.to_pylist()))

    @property
    def finished(self) -> bool:
        return len(self.curve) >= last_epoch(self.curve, self.recipe)

    def state(self) -> dict[str, Tensor]:
        """The live tensors, not copies. Adam has none before its first step."""
        state = self._modules().state_dict()
        for number, moments in self.optimizer.state_dict()["state"].items():
            state |= {f"adam.{number}.{name}": tensor for name, tensor in moments.items()}
        return state

    def save(self, location: str) -> None:
        """Write the checkpoint, as one atomically replaced file."""
        curve = bytearray(json.dumps([asdict(point) for point in self.curve]).encode())
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.state().items()}
        tensors["curve.json"] = torch.frombuffer(curve, dtype=torch.uint8)
        with storage.writing(location) as path:
            try:
                safetensors.torch.save_file(tensors, path)
            except safetensors.SafetensorError as error:  # how it reports a full disk
                raise OSError(str(error)) from error

    def restore(self, location: str) -> None:
        tensors = safetensors.torch.load(storage.read_bytes(location))
        curve = json.loads(tensors.pop("curve.json").numpy().tobytes())
        self.curve = [Point(**point) for point in curve]
        adam = self.optimizer.state_dict()
        for key in [key for key in tensors if key.startswith("adam.")]:
            _, number, name = key.split(".")
            adam["state"].setdefault(int(number), {})[name] = tensors.pop(key)
        self.optimizer.load_state_dict(adam)
        self._modules().load_state_dict(tensors)

    def run_epoch(self, on_step: Callable[[float], None] = lambda share: None) -> None:
        """Train, validate if it is due, and extend the curve. `on_step` gets the share done."""
        started, number = monotonic(), len(self.curve) + 1
        loss = self.train(number, on_step)
        moments = (tensor for state in self.optimizer.state.values() for tensor in state.values())
        if not (math.isfinite(loss) and all(tensor.sum().isfinite() for tensor in moments)):
            raise InputError(f"training diverged in epoch {number}; lower --learning-rate")
        due = number % self.recipe.validate_every == 0 or number == self.recipe.epochs
        ndcg = self.validate(self.validation) if due and self.validation else None
        self.curve.append(Point(number, loss, ndcg, monotonic() - started))
        if not self.validation or best(self.curve) is self.curve[-1]:
            self.best.backbone.load_state_dict(self.averaged.state_dict())

    def train(self, number: int, on_step: Callable[[float], None] = lambda share: None) -> float:
        """One pass over the training data. Returns the mean of its steps' losses."""
        recipe, epoch, objective = self.recipe, self.epoch(number), self.objective()
        dropout = np.random.SeedSequence([recipe.seed, number, 1, self.group.rank])
        torch.manual_seed(int(dropout.generate_state(1)[0]))
        total = self.backbone.table.new_zeros(())
        for step, samples in enumerate(epoch, 1):
            random = np.random.default_rng([recipe.seed, number, 2, step])
            total += objective.backward(samples, random)
            self.group.add_up(self.gradient)
            self.optimizer.step()
            self.gradient.zero_()
            span = min(recipe.average * len(epoch), (number - 1) * len(epoch) + step)
            if span > 1 or step == len(epoch):
                self._average(1 / max(span, 1))
            on_step(step / len(epoch))
        return self.group.add_up(total).item() / len(epoch)

    def epoch(self, number: int) -> Epoch:
        return Epoch.draw(
            self.histories,
            self.backbone.window,
            self.backbone.causal,
            self.recipe.history == "latest",
            self.recipe.batch_size,
            np.random.default_rng([self.recipe.seed, number]),
        )

    def objective(self) -> Objective:
        """Made anew each epoch, so that the augmenter's nearest items follow the weights."""
        nearest = cache(lambda: self._engine().nearest(torch.arange(len(self.item_keys))))
        augmenter = Augmenter(
            self.recipe, self.item_keys, self.backbone.causal, lambda items: nearest()[items]
        )
        return Objective(self.backbone, self.loss, augmenter, self.group)

    def validate(self, validation: Requests) -> float:
        """NDCG@10 of the averaged weights, computed as `tta4sr eval` does."""
        cases = validation.take(self.group.share(len(validation)))
        gain = 0.0
        if len(cases):
            rules = CandidateMask(keep_seen=bool(self.recipe.keep_seen))
            ranks = self._engine().ranks(cases.histories, cases.baskets, rules=rules)
            gain = per_request(ranks, sizes=cases.sizes).sum()
        total = torch.tensor(gain, dtype=torch.float64, device=self.backbone.table.device)
        return self.group.add_up(total).item() / len(validation)

    def _modules(self) -> nn.Module:
        modules = {"current": self.backbone, "averaged": self.averaged, "best": self.best.backbone}
        return nn.ModuleDict(modules)

    def _engine(self) -> Engine:
        return Engine(replace(self.best, backbone=self.averaged))

    @torch.no_grad()
    def _average(self, weight: float) -> None:
        for mean, current in zip(self.averaged.parameters(), self.weights, strict=True):
            mean.lerp_(current, weight)


def _flat_gradient(weights: list[nn.Parameter]) -> Tensor:
    """Makes every weight's gradient a piece of one tensor, which workers add up in one call."""
    sizes = [weight.numel() for weight in weights]
    flat = weights[0].new_zeros(sum(sizes))
    for weight, piece in zip(weights, flat.split(sizes), strict=True):
        weight.grad = piece.view_as(weight)
    return flat
