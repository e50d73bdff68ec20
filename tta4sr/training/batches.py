"""Cuts training histories into batches without padding, and with no Python loop over users, and
divides each batch among the workers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor, distributed

from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.protocol import is_target, target_from_end

# A step is sized by its targets, so that short and long histories train alike.
TARGETS_PER_STEP = 1536
FEWEST_STEPS = 32  # per epoch; a small log gets smaller steps instead of fewer
FEWEST_TARGETS = 64
MOST_SEGMENTS = 256


@dataclass(frozen=True)
class Samples:
    """Segments of histories, with their users. A segment's last item is only ever a target."""

    segments: Sequences
    users: np.ndarray

    def __add__(self, other: Self) -> Self:
        values = np.concatenate([self.segments.values, other.segments.values])
        lengths = np.concatenate([self.segments.lengths, other.segments.lengths])
        users = np.concatenate([self.users, other.users])
        columns = {"target": np.concatenate([is_target(self.segments), is_target(other.segments)])}
        return type(self)(replace(Sequences.from_lengths(values, lengths), columns=columns), users)


@dataclass(frozen=True)
class Step:
    """The inputs and targets of one optimizer step, before the workers divide them."""

    inputs: Sequences  # shortest first
    # One per input token if the model is causal, else one per input. Negative where there is
    # nothing to predict: a masked item, or an event of a kind that is no target.
    targets: np.ndarray
    rows: np.ndarray  # for each target, the input that predicts it
    users: np.ndarray  # for each target
    latest: np.ndarray  # for each target, the input token just before it

    @classmethod
    def of(cls, samples: Samples, window: int, causal: bool) -> Self:
        segments, lengths = samples.segments, samples.segments.lengths
        order = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths < 2) :]
        stops = lengths[order]
        starts = np.maximum(stops - 1 - window, 0)
        targets = segments.slices(order, starts + 1 if causal else stops - 1, stops)
        rows = targets.owners
        inputs = segments.slices(order, starts, stops - 1)
        latest = np.arange(len(rows)) if causal else inputs.offsets[1:] - 1
        items = np.where(is_target(targets), targets.values, PAD)
        return cls(inputs, items, rows, samples.users[order][rows], latest)

    def seen(self, targets: np.ndarray) -> np.ndarray:
        """[len(targets), longest] the items before each target, padded with the first of them."""
        tokens = self.latest[targets, None] - np.arange(self.inputs.lengths[-1])
        return self.inputs.values[np.maximum(tokens, self.inputs.offsets[self.rows[targets], None])]


@dataclass(frozen=True)
class Epoch:
    """Shuffled segments `histories[user][start:stop]`, in which every target occurs once."""

    histories: Sequences
    users: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    batch_size: int

    @classmethod
    def draw(
        cls,
        histories: Sequences,
        window: int,
        causal: bool,
        latest_only: bool,
        batch_size: int | None,
        random: np.random.Generator,
    ) -> Self:
        """A causal model learns from every position of a segment. Any other would see its targets
        there, so it gets one segment per target."""
        # What follows a user's last target teaches nothing.
        lengths = target_from_end(histories, place=1, default=0) + 1
        predicted = np.clip(lengths - 1, 0, window if latest_only else None)
        stride = window if causal else 1
        # A history of several windows is cut in new places each epoch.
        shifts = random.integers(stride, size=len(lengths)) * (predicted > window)
        counts = -(-(predicted + shifts) // stride)
        users = np.repeat(np.arange(len(lengths)), counts)
        from_the_end = np.arange(len(users)) - np.repeat(counts.cumsum() - counts, counts)
        stops = (lengths + shifts)[users] - from_the_end * stride
        starts = np.maximum(stops - 1 - window, 0)
        stops = np.minimum(stops, lengths[users])
        # Nor does a segment that holds no target.
        targets_before = np.concatenate([[0], is_target(histories).cumsum()])
        firsts, offsets = starts + 1 if causal else stops - 1, histories.offsets[users]
        targets = targets_before[offsets + stops] - targets_before[offsets + firsts]
        useful = np.flatnonzero(targets)
        if batch_size is None:
            wanted = np.clip(targets.sum() / FEWEST_STEPS, FEWEST_TARGETS, TARGETS_PER_STEP)
            batch_size = int(np.clip(wanted * len(useful) / targets.sum(), 1, MOST_SEGMENTS))
        order = useful[random.permutation(len(useful))]
        return cls(histories, users[order], starts[order], stops[order], batch_size)

    def __len__(self) -> int:
        return -(-len(self.users) // self.batch_size)

    def __iter__(self) -> Iterator[Samples]:
        # Even sizes: Adam would take a full step on a last batch of three segments.
        for rows in np.array_split(np.arange(len(self.users)), len(self)):
            users = self.users[rows]
            yield Samples(self.histories.slices(users, self.starts[rows], self.stops[rows]), users)


@dataclass(frozen=True)
class WorkerGroup:
    """Divides a step's rows among the workers, and sums their results."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        """torch's process group, or a group of one."""
        if not distributed.is_initialized():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size())

    def share(self, count: int) -> np.ndarray:
        """This worker's rows, maybe none. Dealt in turn, so rows sorted by length split evenly."""
        return np.arange(self.rank, count, self.size)

    def add_up(self, values: Tensor) -> Tensor:
        """Sum over the workers, in place. Every worker must call it."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values
