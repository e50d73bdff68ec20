"""The folder of an evaluation or a sweep, and the fields of its metrics.json."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, Literal, NotRequired, TypedDict

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.durations import format_duration
from tta4sr.data.dataset import Dataset
from tta4sr.data.schedule import Schedule
from tta4sr.evaluation.evaluation import Evaluation, Results
from tta4sr.evaluation.metrics import CUTOFFS, every_metric
from tta4sr.policy import stored
from tta4sr.policy.rules import CandidateRules
from tta4sr.policy.schema import ReplayTerms
from tta4sr.policy.text import Policy
from tta4sr.report.caveats import Note
from tta4sr.report.exports import TABLES
from tta4sr.report.roles import STORED_ROLES, finalist_folder

EVALUATION = storage.Format(
    "evaluation",
    "metrics.json",
    3,
    "`tta4sr eval`",
    (f"ranks/{storage.PARTS}", storage.LOG, *TABLES),
)
REPORT = "report.html"
_POLICY_FILES = stored.FORMAT.manifest, *stored.FORMAT.entries
SWEEP = storage.Format(
    "sweep",
    "metrics.json",
    3,
    "`tta4sr sweep`",
    (
        *EVALUATION.entries,
        REPORT,
        *_POLICY_FILES,
        *(f"{finalist_folder(role)}/{name}" for role in STORED_ROLES for name in _POLICY_FILES),
    ),
)


class Summary(TypedDict):
    """The report's first screen, as sentences."""

    choice: str  # the role of the chosen policy
    headline: str
    needs_replay: bool
    gain: str
    warnings: list[str]
    policy: str
    tta: str
    judged: str
    latency: str
    findings: list[str]
    current: NotRequired[str]
    nightly: NotRequired[str]
    files: list[str]  # that a server needs
    commands: list[str]  # that ship it


class RunMetrics(TypedDict):
    """What the metrics.json of an evaluation and of a sweep share. docs/evaluation.md has more."""

    replay: NotRequired[dict[str, Any]]
    dataset: dict[str, str]
    model: dict[str, str]
    split: str
    seeds: list[int]
    k: list[int]
    keep_seen: bool
    target_kinds: list[str]  # empty if every event is a target
    candidates: str
    counts: dict[str, int]
    notes: list[str]
    baseline: str  # the policy that gains are over
    policies: list[dict[str, Any]]  # a row for each, with its metrics and gains
    nearest_seconds: float


class SweepMetrics(RunMetrics):
    decision: Literal["keep", "ship"]
    chosen: str
    validation: dict[str, Any]
    breakdown: dict[str, Any]
    summary: Summary
    verdict: list[str]  # the summary's sentences about the result, in order
    request_seconds: dict[str, float]
    over_time: NotRequired[dict[str, Any]]
    by_refresh: NotRequired[list[dict[str, Any]]]
    max_users: int | None
    started: float
    wall_seconds: float


def describe(
    asked: Evaluation,
    dataset: Dataset,
    card: ModelCard,
    results: Results,
    notes: list[Note],
) -> RunMetrics:
    metrics: RunMetrics = {
        "dataset": {"name": dataset.manifest["name"], "fingerprint": dataset.fingerprint},
        "model": {
            "name": storage.name(card.location),
            "backbone": card.manifest["backbone"],
            "fingerprint": card.fingerprint,
        },
        "split": asked.split,
        "seeds": list(asked.seeds),
        "k": sorted(set(asked.cutoffs) or CUTOFFS),
        "keep_seen": asked.inputs.rules.keep_seen,
        "target_kinds": dataset.target_kinds,
        "candidates": _candidates(asked.inputs.rules),
        "counts": results.counts,
        "notes": [str(note) for note in notes],
        "baseline": str(asked.baseline),
        "policies": results.rows(every_metric(asked.cutoffs), asked.baseline),
        "nearest_seconds": results.nearest_seconds,
    }
    if asked.inputs.schedule:
        terms = replay_terms(asked.inputs.schedule, dataset, asked.policies)
        metrics["replay"] = asdict(terms) | {"cutoffs": dataset.manifest["cutoffs"]}
    return metrics


def replay_terms(schedule: Schedule, dataset: Dataset, policies: Iterable[Policy]) -> ReplayTerms:
    lagging = [str(s) for policy in policies for s in policy.sources if not s.is_incremental]
    lags = dict.fromkeys(lagging, format_duration(schedule.rebuild_every))
    longest = min(schedule.every, dataset.period["last"] - schedule.start)
    every, longest_lag, pace = map(format_duration, (schedule.every, longest, schedule.pace))
    return ReplayTerms(every, longest_lag, lags, schedule.start, pace)


def _candidates(rules: CandidateRules) -> str:
    """A short text that differs between runs with different allow or deny lists."""
    lists = {"allow": rules.allow or (), "deny": rules.deny}
    given = [
        f"{name} {len(ids)} ({storage.digest(sorted(ids))})" for name, ids in lists.items() if ids
    ]
    return ", ".join(given) or "all"


def timing(started: float) -> dict[str, float]:
    """For a run that began at `started`, in seconds since 1970, and ends now."""
    return {"started": started, "wall_seconds": time.time() - started}
