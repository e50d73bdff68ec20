"""TMask-R and TMask-B. Dang et al., "Data Augmentation as Free Lunch", SIGIR 2025.

Each makes `m` views (altered copies) of every history, and n is the history's length.
"""

from torch import Tensor

from tta4sr.core.sequences import BLANK, PAD
from tta4sr.parts.views.batch import Batch, Views
from tta4sr.parts.views.positions import choose


def tmask_r(
    batch: Batch, sigma: float, m: int, positions: str = "random", proportion: float = 0.5
) -> Views:
    """Remove floor(sigma n) random items."""
    return Views(overwrite(batch, sigma, m, PAD, positions, proportion))


def tmask_b(
    batch: Batch, sigma: float, m: int, positions: str = "random", proportion: float = 0.5
) -> Views:
    """Zero the embeddings of floor(sigma n) random items."""
    return Views(overwrite(batch, sigma, m, BLANK, positions, proportion))


def overwrite(
    batch: Batch, ratio: float, m: int, token: int, positions: str, proportion: float
) -> Tensor:
    """Write `token` over floor(ratio n) random items, but never over all."""
    counts = batch.share(ratio).minimum(batch.lengths - 1)
    return batch.items.masked_fill(choose(batch, counts, m, positions, proportion), token)
