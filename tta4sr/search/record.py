"""What a search knows of one policy."""

from dataclasses import dataclass, field

import numpy as np

from tta4sr.core.accuracy import per_request
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.search.trials import SEARCH_SHARE, Outcome


@dataclass
class Record:
    stage: str  # operators, m, or blends
    # Ranks under the sweep's seen-item rule, and with seen items kept if both rules are tried.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    reached: float = 0.0  # the share of the validation users that the ranks cover
    seconds: float = 0.0
    error: str | None = None

    def extend(self, outcome: Outcome, up_to: float) -> None:
        for name in outcome.keys() & {"ranks", "kept_ranks", "sizes"}:
            joined = np.append(self.columns.get(name, []), outcome[name])
            self.columns[name] = joined.astype(np.int64)
        self.reached, self.seconds = up_to, self.seconds + outcome["seconds"]

    @property
    def status(self) -> str:
        return "failed" if self.error else "complete" if self.reached == SEARCH_SHARE else "stopped"

    @property
    def prefers_seen(self) -> bool:
        """Whether both rules were tried, and keeping seen items did better."""
        return self._mean("kept_ranks", MAIN_METRIC) > self._mean("ranks", MAIN_METRIC)

    @property
    def ranks(self) -> np.ndarray:
        return self.columns.get("kept_ranks" if self.prefers_seen else "ranks", np.zeros(0))

    @property
    def requests(self) -> int:
        return len(self.columns.get("sizes", self.ranks))

    @property
    def values(self) -> np.ndarray:
        """Each request's N@10."""
        return per_request(self.ranks, MAIN_METRIC, self.columns.get("sizes"))

    def score(self, metric: str = MAIN_METRIC) -> float:
        return self._mean("kept_ranks" if self.prefers_seen else "ranks", metric)

    def _mean(self, column: str, metric: str) -> float:
        if not len(ranks := self.columns.get(column, np.zeros(0))):
            return 0.0
        return float(per_request(ranks, metric, self.columns.get("sizes")).mean())
