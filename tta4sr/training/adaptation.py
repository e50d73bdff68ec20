"""Keeps a copy of a model current, by a few gradient steps at each refresh. A replay and `refresh`
both do that here, and the copy depends on the model, the seed and the earlier events alone.

A refresh works on just the rows that its examples name, so its cost follows the new events.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.backbones.layout import Layout
from tta4sr.backbones.model import Model
from tta4sr.backbones.working_copy import Tensors, WorkingCopy, cloned, read_tensors, write_tensors
from tta4sr.core.environment import without_cudnn
from tta4sr.core.sequences import Log
from tta4sr.errors import warn
from tta4sr.training.job import Adaptation
from tta4sr.training.losses import cross_entropy
from tta4sr.training.timeline import Examples, Timeline

Take = Callable[[np.ndarray], Tensor]  # items -> their rows
LEARNING_RATE = 0.002
_USUAL_DEVIATION = 0.125  # of an item table. One with larger weights gets a higher rate
_ROW_DECAY = 0.001  # per step
_INPUT_DROPOUT, _STATE_DROPOUT = 0.5, 0.2
_RECIPE_VERSION = 1  # a checkpoint of another is not used
_LATE_ROWS = 2  # paces by which the checkpoint lags, so that rows which come late leave it valid


class Adapter:
    def __init__(self, card: ModelCard, log: Log, asked: Adaptation, device: Any = "cpu") -> None:
        self.card, self.asked, self.timeline = card, asked, Timeline(card, log, asked.schedule)
        self.copy = WorkingCopy(Model.load(card.location, device), self.timeline.items)
        deviation = float(self.copy.item_table().std().nan_to_num())
        self.row_rate = LEARNING_RATE * max(1, deviation / _USUAL_DEVIATION)
        # Only the encoder's weights get a gradient here, and not a backbone's own item tables.
        tokens = self.copy.requires_grad_().embed(torch.zeros(self.copy.window).long().to(device))
        layout, encode = Layout.uniform(1, len(tokens), device), self.copy.encode_packed
        try:
            with without_cudnn(), torch.enable_grad():
                encode(tokens.requires_grad_().clone(), layout).sum().backward()
        except RuntimeError as error:
            warn(f"`adapt` moves only items' vectors, as `encode` gave no gradient: {error!s:.80}")
        self.is_differentiable = tokens.grad is not None
        named = self.copy.named_parameters() if asked.scope == "all" else ()
        self.weights: Tensors = {name: x for name, x in named if x.grad is not None}
        self.copy.requires_grad_(False)
        tensors = self.weights | {"table": self.copy.table}
        self.moments = {name: x.new_zeros(2, *x.shape) for name, x in tensors.items()}  # Adam's
        self.refresh: int | None = None  # the latest one that it has passed
        self.checkpoint_moment = asked.until - _LATE_ROWS * asked.schedule.pace
        self.steps, self.accepted = 0, list[bool]()  # whether each update passed the guard

    def resume(self, files: Iterable[str]) -> bool:
        """From the latest checkpoint in these files that this run would pass through, if any."""
        ids = [(x.tolist(), file) for file in files for x in read_tensors(file, "id").values()]
        earlier = [(own, file) for own, file in ids if own[0] <= self.checkpoint_moment]
        if usable := [(own, file) for own, file in earlier if own == self._id(own[0])]:
            (self.refresh, _), file = max(usable)
            self.copy.update(state := read_tensors(file, "checkpoint"))
            self.steps = int(state["steps"])
            for name, moments in self.moments.items():  # the table may have gained rows since
                stored = state[f"adam.{name}"]
                moments[tuple(map(slice, stored.shape))] = stored
        return bool(usable)

    def write(self, out: str, updates: str | None = None) -> None:
        """Catch up, and store the copy with a checkpoint. `updates` gets each refresh's own."""
        groups = {}
        self._advance(self.checkpoint_moment, updates)
        if self.refresh is not None:
            moments = self.moments | {"table": self.moments["table"][:, : self.copy.items]}
            adam = {f"adam.{name}": tensor for name, tensor in moments.items()}
            state = self.copy.whole(self.weights | adam | {"steps": torch.tensor(self.steps)})
            groups = {"checkpoint": state, "id": {"": torch.tensor(self._id(self.refresh))}}
        self._advance(self.asked.until, updates)
        write_tensors(out, **groups, **{self.card.fingerprint: self.copy.whole(self.weights)})

    def _id(self, refresh: int) -> list[int]:
        """A checkpoint's refresh, and a hash of all that it depends on."""
        terms = _RECIPE_VERSION, self.card.fingerprint, self.asked.scope, self.asked.seed
        return [refresh, int(storage.digest([terms, self.timeline.past(refresh)]), 16) >> 1]

    def _advance(self, moment: int, updates: str | None) -> None:
        with ExitStack() as restore, without_cudnn(), torch.enable_grad():
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)  # or the number of cores would decide how sums are rounded
            for refresh in self.timeline.refreshes(self.refresh, moment):
                update = self.timeline.counted(self.refresh, refresh) | self._learn(refresh)
                self.copy.update(update)
                self.refresh = refresh
                if updates:
                    write_tensors(storage.join(updates, str(refresh)), update=update)

    def _learn(self, refresh: int) -> Tensors:
        """The weights after its steps, unless they are worse on the newest requests."""
        random = np.random.default_rng([self.asked.seed % 2**64, refresh % 2**64])
        if not (drawn := self.timeline.draw(self.refresh, refresh, random, self.copy.window)):
            return {}
        newest, *batches = drawn
        rows = np.unique(np.concatenate([np.append(x.values, rivals) for x, rivals in drawn]))
        index = torch.from_numpy(rows).to(self.copy.table.device)
        table, before, steps = self.copy.table[index], cloned(self.weights), self.steps
        weights = self.weights | {"table": table}
        moments = {n: m[:, index] if n == "table" else m.clone() for n, m in self.moments.items()}
        group = {"params": [table], "lr": self.row_rate, "weight_decay": _ROW_DECAY / self.row_rate}
        groups = [group, {"params": list(self.weights.values()), "weight_decay": 0}]
        optimizer = torch.optim.AdamW(groups, LEARNING_RATE, fused=True)
        for name, weight in weights.items():
            state = {"exp_avg": moments[name][0], "exp_avg_sq": moments[name][1]}
            optimizer.state[weight.requires_grad_()] = dict(state, step=table.new_tensor(steps))

        def take(items: np.ndarray) -> Tensor:
            return F.embedding(torch.from_numpy(rows.searchsorted(items)).to(index), table)

        loss_before = self._loss(take, newest, None)
        for examples in batches:
            optimizer.zero_grad()
            self._loss(take, examples, random).backward()
            optimizer.step()
        is_finite = all(x.isfinite().all() for x in (*weights.values(), *moments.values()))
        self.accepted.append(is_finite and bool(self._loss(take, newest, None) <= loss_before))
        if not self.accepted[-1]:
            return before
        self.moments["table"][:, index] = moments.pop("table")
        self.moments, self.steps = self.moments | moments, steps + len(batches)
        return cloned(weights | {"rows": index})

    def _loss(self, take: Take, examples: Examples, random: np.random.Generator | None) -> Tensor:
        """A softmax over rivals that are drawn as the targets are, with no correction for that. So
        a score comes to say how much more this user likes an item than others do.

        The backbone's own dropout stays off, since it would draw from a global random state.
        """
        copy, (histories, drawn) = self.copy.eval(), examples  # `eval` drops a backbone's caches
        layout = Layout(histories.lengths, copy.table.device)

        def dropout(x: Tensor, share: float) -> Tensor:
            kept = random.random(x.shape, np.float32) >= share if random else None
            return x if kept is None else x * layout.to_device(kept) / (1 - share)

        with torch.set_grad_enabled(self.is_differentiable and bool(random)):
            tokens = dropout(take(histories.values)[:, : copy.width], _INPUT_DROPOUT)
            hidden = dropout(copy.encode_packed(tokens, layout), _STATE_DROPOUT)
        rivals, places, draws = np.unique(drawn, return_inverse=True, return_counts=True)
        targets, offsets = map(layout.to_device, (places[: len(hidden)], np.log(draws, dtype="f4")))
        table = take(rivals)[:, -copy.hidden :]
        return cross_entropy(hidden, table, targets, None, offsets) / len(hidden)
