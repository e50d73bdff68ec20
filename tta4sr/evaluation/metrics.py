"""The metrics that a run reports, and paired intervals for their gains."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tta4sr.core.accuracy import KINDS, per_request
from tta4sr.data.protocol import Unit, opens_request

CUTOFFS = (5, 10, 20)
METRICS = tuple(f"{kind}_at_{k}" for k in CUTOFFS for kind in ("hit", "ndcg"))  # the paper's
MAIN_METRIC = "ndcg_at_10"
CONFIDENCE = 0.95

_LABELS = {"hit": "H", "ndcg": "N", "recall": "R", "mrr": "MRR"}
_LARGEST_SHARE = 10  # a gain over a baseline of almost nothing gets no percentage


def every_metric(cutoffs: Iterable[int] = ()) -> list[str]:
    """What a run records: the paper's metrics first, and each kind at each of the cut-offs too."""
    others = (f"{kind}_at_{k}" for k in sorted({*CUTOFFS, *cutoffs}) for kind in KINDS)
    return list(dict.fromkeys([*METRICS, *others, "mrr"]))


def unit_of(run: Mapping[str, Any]) -> Unit:
    """What the figures in a metrics.json are means over."""
    return "requests" if "replay" in run else "users"


def table_metrics(run: Mapping[str, Any]) -> list[str]:
    """Those that a table has room for. With one target a request, recall is the hit rate."""
    kinds = ["hit", "ndcg", *["recall"] * (run["counts"]["targets"] > run["counts"]["requests"])]
    return [*(f"{kind}_at_{k}" for k in sorted(set(run["k"]) or CUTOFFS) for kind in kinds), "mrr"]


def label(metric: str) -> str:
    kind, _, k = metric.partition("_at_")
    return _LABELS[kind] + (k and f"@{k}")


@dataclass(frozen=True)
class Difference:
    """A mean paired difference, for Student's t. Each user is one draw, however many requests they
    made. Views are drawn independently for each history, so their randomness is covered too."""

    mean: float
    error: float
    draws: int

    @classmethod
    def of(cls, values: np.ndarray, baseline: np.ndarray, users: np.ndarray | None = None) -> Self:
        """`users` numbers each request's user; by default all differ."""
        mean = float((values - baseline).mean())
        residuals = values - baseline - mean
        if users is not None:
            residuals = np.bincount(users, residuals)[np.bincount(users) > 0]
        draws = len(residuals)
        error = np.sqrt(np.square(residuals).sum() * draws / max(draws - 1, 1)) / len(values)
        return cls(mean, float(error), draws)

    @property
    def interval(self) -> tuple[float, float]:
        from scipy.special import stdtrit  # slow to import, and a mistyped flag must not wait

        if self.draws < 2:
            return -1.0, 1.0
        margin = float(stdtrit(self.draws - 1, (1 + CONFIDENCE) / 2) * self.error)
        return self.mean - margin, self.mean + margin

    @property
    def p_value(self) -> float:
        """Two-sided, so it is below 0.05 just when the interval leaves out zero."""
        from scipy.special import stdtr

        if self.draws < 2 or not self.mean:
            return 1.0
        return 2 * float(stdtr(self.draws - 1, -abs(self.mean) / self.error)) if self.error else 0.0


@dataclass(frozen=True)
class Gain:
    """A mean difference between two policies on the same requests, with its 95% interval."""

    value: float
    low: float
    high: float
    baseline: float

    @classmethod
    def paired(
        cls, values: np.ndarray, baseline: np.ndarray, users: np.ndarray | None = None
    ) -> Self:
        difference = Difference.of(values, baseline, users)
        return cls(difference.mean, *difference.interval, float(baseline.mean()))

    def __str__(self) -> str:
        is_telling = abs(self.value) < _LARGEST_SHARE * self.baseline
        share = f" ({self.value / self.baseline:+.1%})" if is_telling else ""
        return f"{self.value:+.4f}{share}"

    @property
    def interval(self) -> str:
        return f"{self.low:+.4f} to {self.high:+.4f}"

    @property
    def reached(self) -> float:
        return self.baseline + self.value


@dataclass(frozen=True)
class Grouping:
    """How ranks, one per target, group into requests and users."""

    sizes: np.ndarray  # each request's number of targets
    users: np.ndarray  # each request's user, as a number
    times: np.ndarray | None = None  # given if a user can have several requests

    @classmethod
    def of(cls, targets: pa.Table) -> Self:
        """From each target's `user_id` and `time`, with a request's targets together. Without a
        `time`, each target is its user's only one."""
        if "time" not in targets.column_names:
            return cls(np.ones(len(targets), np.int64), np.arange(len(targets)))
        users = targets["user_id"].combine_chunks().dictionary_encode().indices.to_numpy()
        times = targets["time"].to_numpy()
        firsts = np.flatnonzero(opens_request(users, times))
        return cls(np.diff(firsts, append=len(users)), users[firsts], times[firsts])

    def values(self, ranks: np.ndarray, metric: str = MAIN_METRIC) -> np.ndarray:
        return per_request(ranks, metric, self.sizes)

    def seed_sd(self, ranks: np.ndarray, metric: str = MAIN_METRIC) -> float:
        """The standard deviation of the metric's mean over the seeds, of which it takes two."""
        return float(np.std([self.values(one[None], metric).mean() for one in ranks], ddof=1))

    def gain(self, ranks: np.ndarray, baseline: np.ndarray, metric: str = MAIN_METRIC) -> Gain:
        return Gain.paired(self.values(ranks, metric), self.values(baseline, metric), self.users)


def gain_columns(gain: Gain | None) -> dict[str, float | None]:
    """The main metric's gain under the names that it has in CSV files and in MLflow."""
    names = [f"{MAIN_METRIC}_gain{suffix}" for suffix in ("", "_low", "_high")]
    values = (gain.value, gain.low, gain.high) if gain else (None, None, None)
    return dict(zip(names, values, strict=True))
