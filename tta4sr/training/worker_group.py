"""Divides a training step's rows among the workers, and sums their results."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor, distributed


@dataclass(frozen=True)
class WorkerGroup:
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
