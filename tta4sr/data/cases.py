"""What is to be predicted: histories, each with the items that came next."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from tta4sr.sequences import Sequences


@dataclass(frozen=True)
class Cases:
    """One case per user with one target, or under replay one per request with one or more."""

    user_ids: pa.Array
    histories: Sequences
    targets: np.ndarray  # of all cases, end to end
    sizes: np.ndarray | None = None  # under replay, each case's number of targets
    times: np.ndarray | None = None  # under replay

    def __len__(self) -> int:
        return len(self.histories)

    @property
    def baskets(self) -> Sequences:
        """Each case's targets."""
        return Sequences.from_lengths(self.targets, self._sizes)

    @property
    def _sizes(self) -> np.ndarray:
        return np.ones(len(self), np.int64) if self.sizes is None else self.sizes

    def target_rows(self, rows: np.ndarray) -> np.ndarray:
        """Where the targets of these cases stand in `targets`."""
        return self._places.take(rows).values

    @cached_property
    def _places(self) -> Sequences:
        return Sequences.from_lengths(np.arange(len(self.targets)), self._sizes)

    def take(self, rows: np.ndarray) -> Self:
        sizes, times = (None if one is None else one[rows] for one in (self.sizes, self.times))
        user_ids, histories = self.user_ids.take(rows), self.histories.take(rows)
        return type(self)(user_ids, histories, self.targets[self.target_rows(rows)], sizes, times)

    def translate(self, numbers: np.ndarray) -> Self:
        """Item i becomes `numbers[i]`. If that is PAD, it leaves a history but stays a target."""
        return replace(
            self, histories=self.histories.translate(numbers), targets=numbers[self.targets]
        )

    def repeats(self) -> np.ndarray:
        """Whether each target is in its own history."""
        stride = max(self.histories.values.max(initial=0), self.targets.max(initial=0)) + 1
        seen = self.histories.owners * stride + self.histories.values
        return np.isin(self.baskets.owners * stride + self.targets, seen)
