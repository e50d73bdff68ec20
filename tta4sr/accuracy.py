"""Hit rate and NDCG of single requests, from the ranks of their targets."""

import numpy as np


def per_request(
    ranks: np.ndarray, metric: str = "ndcg_at_10", sizes: np.ndarray | None = None
) -> np.ndarray:
    """[targets] or [seeds, targets] ranks -> each request's value, averaged over the seeds.

    `sizes` is each request's number of targets, by default one. With several, a hit is any of them
    within K, and NDCG is divided by the most that so many targets could reach.
    """
    kind, _, cutoff = metric.partition("_at_")
    ranks, k = np.atleast_2d(ranks), int(cutoff)
    gains = np.where(ranks <= k, 1 / np.log2(ranks + 1.0) if kind == "ndcg" else 1.0, 0.0)
    if sizes is not None and len(sizes):
        sums = np.add.reduceat(gains, sizes.cumsum() - sizes, axis=1)
        ideal = np.cumsum(1 / np.log2(np.arange(2, k + 2)))[sizes.clip(max=k) - 1]
        gains = sums / ideal if kind == "ndcg" else sums.clip(max=1)
    return gains.mean(0)
