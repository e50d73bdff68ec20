"""What is to be predicted: histories, each with the items that came next."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from tta4sr.core.sequences import PAD, Sequences


@dataclass(frozen=True)
class Cases:
    """One case per user with one target, or under replay one per request with one or more."""

    user_ids: pa.Array
    histories: Sequences
    targets: np.ndarray  # of all cases, end to end
    sizes: np.ndarray | None = None  # under replay, each case's number of targets
    times: np.ndarray | None = None  # under replay
    at_refresh: np.ndarray | None = None  # under replay, each history's length at its refresh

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
        replayed = (self.sizes, self.times, self.at_refresh)
        user_ids, histories = self.user_ids.take(rows), self.histories.take(rows)
        targets = self.targets[self.target_rows(rows)]
        return type(self)(
            user_ids, histories, targets, *(None if one is None else one[rows] for one in replayed)
        )

    def for_nightly_lists(self) -> Self:
        """As a list that was made at the latest refresh meets them: it knows none of the user's
        later events, and a user who came since has no list, so their targets are misses."""
        assert self.at_refresh is not None
        histories = self.histories.slices(np.arange(len(self)), 0, self.at_refresh)
        has_list = (self.at_refresh > 0)[self.baskets.owners]
        return replace(self, histories=histories, targets=np.where(has_list, self.targets, PAD))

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
