"""Hit rate, NDCG, recall and reciprocal rank of single requests, from their targets' ranks."""

import numpy as np

from tta4sr import limits

KINDS = "hit", "ndcg", "recall", "mrr"


def per_request(
    ranks: np.ndarray, metric: str = "ndcg_at_10", sizes: np.ndarray | None = None
) -> np.ndarray:
    """[targets] or [seeds, targets] ranks -> each request's value, averaged over the seeds.

    `sizes` is each request's number of targets, by default one. With several, a hit is any of them
    within K, the reciprocal rank is the best one's, and NDCG is divided by the most that so many
    targets could reach. Without a K, every rank counts that is not a miss's.
    """
    kind, _, cutoff = metric.partition("_at_")
    ranks, k = np.atleast_2d(ranks), int(cutoff or limits.TOP)
    discount = np.log2(ranks + 1.0) if kind == "ndcg" else ranks if kind == "mrr" else 1
    gains = (ranks <= k) / discount
    if sizes is not None and len(sizes) < ranks.shape[1]:  # some basket has several targets
        combine = np.maximum if kind in ("hit", "mrr") else np.add
        gains = combine.reduceat(gains, sizes.cumsum() - sizes, axis=1)
        if kind == "ndcg":
            gains /= np.cumsum(1 / np.log2(np.arange(2, k + 2)))[sizes.clip(max=k) - 1]
        elif kind == "recall":
            gains /= sizes
    return gains.mean(0)
