"""What `/health` and `/metrics` say of the policy that is served, and of the requests so far."""

import ctypes
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, values
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from tta4sr import storage
from tta4sr.core.durations import SECOND, duration_of
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.text import Policy

_BUCKETS = 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2  # seconds
_GAUGES = {
    "evidence_age_seconds": "The time since the moment of the policy's evidence",
    "judged_age_seconds": "The oldest that the evidence got while the policy was judged",
    "refused": "1 if the policy's folder holds one that cannot be served",
    "sweep_again": "1 if the policy has stayed clearly below the N@10 that was judged",
}


@dataclass(eq=False)
class Status:
    stored: StoredPolicy
    refused: ctypes.c_bool  # in memory that all processes share

    @cached_property
    def version(self) -> str:
        """It changes with policy.json, which holds the hash of the evidence."""
        return storage.digest(self.stored.to_json())

    def figures(self) -> dict[str, int | None]:
        stored, age, judged = self.stored, None, None
        if Policy(stored.parts).reads_log and stored.evidence_until is not None:
            age = max(time.time_ns() - stored.evidence_until, 0) // SECOND
            judged = duration_of(stored.replay.longest_lag) // SECOND if stored.replay else None
        return {
            "evidence_age_seconds": age,
            "judged_age_seconds": judged,
            "refused": self.refused.value,
            "sweep_again": bool(stored.watch and stored.watch.sweep_again),
        }

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """As a collector of Prometheus."""
        for name, value in self.figures().items():
            if value is not None:
                yield GaugeMetricFamily(f"tta4sr_{name}", _GAUGES[name], value)


class Metrics:
    """Each worker counts in files of its own, and whichever is asked sums them all.

    The files are named by the worker's `slot`, which a later worker takes over. By process id, as
    usual, each swap would leave more of them to read.
    """

    def __init__(self, status: Status, folder: str, slot: str) -> None:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        values.ValueClass = values.MultiProcessValue(lambda: slot)
        self.seconds = Histogram(
            "tta4sr_request_seconds", "Of /recommend", ["status"], buckets=_BUCKETS
        )
        self.fallbacks = Counter("tta4sr_fallbacks", "Answers for a history with no known item")
        self._registry = CollectorRegistry()
        self._registry.register(status)
        MultiProcessCollector(self._registry)

    def as_text(self) -> bytes:
        return generate_latest(self._registry)
