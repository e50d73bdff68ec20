"""The metrics that a run reports, and paired intervals for their gains."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tta4sr.accuracy import per_request

CUTOFFS = (5, 10, 20)
METRICS = tuple(f"{kind}_at_{k}" for k in CUTOFFS for kind in ("hit", "ndcg"))
MAIN_METRIC = "ndcg_at_10"
CONFIDENCE = 0.95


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
    def paired(
        cls, values: np.ndarray, baseline: np.ndarray, users: np.ndarray | None = None
    ) -> Self:
        """Student's t interval in which each user is one draw, however many requests they made.

        `users` numbers each request's user; by default all differ. Views are drawn independently
        for each history, so the interval covers their randomness too.
        """
        from scipy.special import stdtrit  # slow to import, and a mistyped flag must not wait

        mean = float((values - baseline).mean())
        residuals = values - baseline - mean
        if users is not None:
            residuals = np.bincount(users, residuals)[np.bincount(users) > 0]
        if (draws := len(residuals)) < 2:
            return cls(mean, -1.0, 1.0, float(baseline.mean()))
        error = np.sqrt(np.square(residuals).sum() * draws / (draws - 1)) / len(values)
        margin = float(stdtrit(draws - 1, (1 + CONFIDENCE) / 2) * error)
        return cls(mean, mean - margin, mean + margin, float(baseline.mean()))

    def __str__(self) -> str:
        share = f" ({self.value / self.baseline:+.1%})" if self.baseline else ""
        return f"{self.value:+.4f}{share}"

    @property
    def interval(self) -> str:
        return f"{self.low:+.4f} to {self.high:+.4f}"


@dataclass(frozen=True)
class Grouping:
    """How ranks group into requests and users. By default each rank is a user's only one."""

    sizes: np.ndarray | None = None  # each request's number of targets
    users: np.ndarray | None = None  # each request's user, as a number
    times: np.ndarray | None = None

    def values(self, ranks: np.ndarray, metric: str = MAIN_METRIC) -> np.ndarray:
        return per_request(ranks, metric, self.sizes)

    def gain(self, ranks: np.ndarray, baseline: np.ndarray, metric: str = MAIN_METRIC) -> Gain:
        return Gain.paired(self.values(ranks, metric), self.values(baseline, metric), self.users)


def gain_columns(gain: Gain | None) -> dict[str, float | None]:
    """The main metric's gain under the names that it has in CSV files and in MLflow."""
    names = [f"{MAIN_METRIC}_gain{suffix}" for suffix in ("", "_low", "_high")]
    values = (gain.value, gain.low, gain.high) if gain else (None, None, None)
    return dict(zip(names, values, strict=True))
