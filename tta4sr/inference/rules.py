"""Which items may be recommended. Evaluation and serving apply the same rules."""

from dataclasses import dataclass

import numpy as np

from tta4sr import limits


@dataclass(frozen=True, eq=False)
class Rules:
    keep_seen: bool = False
    allowed: np.ndarray | None = None  # a bool per item of the model; all of them if None


def miss_rank(items: int) -> int:
    """An excluded target's rank: past the catalogue, and past any K when the catalogue is small."""
    return max(items, limits.TOP) + 1
