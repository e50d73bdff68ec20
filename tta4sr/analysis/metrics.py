"""Hit rate, NDCG and paired intervals, all from ranks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

CUTOFFS = (5, 10, 20)
METRICS = tuple(f"{kind}_at_{k}" for k in CUTOFFS for kind in ("hit", "ndcg"))
MAIN_METRIC = "ndcg_at_10"
CONFIDENCE = 0.95


def per_user(ranks: np.ndarray, metric: str = MAIN_METRIC) -> np.ndarray:
    """[users] or [seeds, users] ranks -> each user's value, averaged over the seeds."""
    kind, _, k = metric.partition("_at_")
    ranks = np.atleast_2d(ranks)
    gains = 1 / np.log2(ranks + 1.0) if kind == "ndcg" else 1.0
    return np.where(ranks <= int(k), gains, 0.0).mean(0)


def label(metric: str) -> str:
    kind, _, k = metric.partition("_at_")
    return f"{kind[0].upper()}@{k}"


@dataclass(frozen=True)
class Gain:
    """A mean difference between two policies on the same users, with its 95% interval."""

    value: float
    low: float
    high: float
    baseline: float

    @classmethod
    def paired(cls, values: np.ndarray, baseline: np.ndarray) -> Self:
        """Student's t interval over users. Views are drawn independently for each user, so it
        covers the randomness of the views as well as the sampling of users."""
        from scipy.special import stdtrit  # slow to import, and a mistyped flag must not wait

        differences = values - baseline
        users, mean = len(differences), float(differences.mean())
        if users < 2:
            return cls(mean, -1.0, 1.0, float(baseline.mean()))
        margin = stdtrit(users - 1, (1 + CONFIDENCE) / 2) * differences.std(ddof=1) / users**0.5
        return cls(mean, mean - float(margin), mean + float(margin), float(baseline.mean()))

    def __str__(self) -> str:
        share = f" ({self.value / self.baseline:+.1%})" if self.baseline else ""
        return f"{self.value:+.4f}{share}"

    @property
    def interval(self) -> str:
        return f"{self.low:+.4f} to {self.high:+.4f}"


def gain_columns(gain: Gain | None) -> dict[str, float | None]:
    """The main metric's gain under the names that it has in CSV files and in MLflow."""
    names = [f"{MAIN_METRIC}_gain{suffix}" for suffix in ("", "_low", "_high")]
    values = (gain.value, gain.low, gain.high) if gain else (None, None, None)
    return dict(zip(names, values, strict=True))
