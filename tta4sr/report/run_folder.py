"""The folder of an evaluation or a sweep, and the fields of its metrics.json."""

import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.durations import format_duration
from tta4sr.data.dataset import Dataset
from tta4sr.data.schedule import Schedule
from tta4sr.evaluation.evaluation import Evaluation
from tta4sr.evaluation.metrics import CUTOFFS, every_metric
from tta4sr.evaluation.results import Results
from tta4sr.policy import stored
from tta4sr.policy.rules import NamedRules
from tta4sr.policy.stored import ReplayTerms
from tta4sr.policy.text import Policy
from tta4sr.report.caveats import describe_counts
from tta4sr.report.choice import BY_COST
from tta4sr.report.exports import TABLES

EVALUATION = storage.Format(
    "evaluation",
    "metrics.json",
    3,
    "`tta4sr eval`",
    (f"ranks/{storage.PARTS}", storage.LOG, *TABLES),
)
REPORT, FINALISTS = "report.html", "finalists"
NIGHTLY = "nightly lists"  # the name and role of a replay sweep's row for the file of `recommend`
STORED_ROLES = *BY_COST, "paper", "control", "rejected"


def finalist_folder(role: str) -> str:
    return storage.join(FINALISTS, role.replace(" ", "-"))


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
_OUTCOMES = "chosen", "rejected"
_ROLE_NAMES = {
    "control": "control: popularity prior",
    "priors": "priors and cosines, a control",
    "views": "views alone",
    "evidence": "all evidence, no model",
}


def describe(
    asked: Evaluation,
    dataset: Dataset,
    card: ModelCard,
    results: Results,
    notes: list[str],
    tried_both_rules: bool = False,
) -> dict[str, Any]:
    keep_seen = asked.inputs.rules.keep_seen
    replay = {}
    if asked.inputs.schedule:
        terms = replay_terms(asked.inputs.schedule, dataset, asked.policies)
        replay = {"replay": asdict(terms) | {"cutoffs": dataset.manifest["cutoffs"]}}
    return replay | {
        "dataset": {"name": dataset.manifest["name"], "fingerprint": dataset.fingerprint},
        "model": {
            "name": storage.name(card.location),
            "backbone": card.manifest["backbone"],
            "fingerprint": card.fingerprint,
        },
        "split": asked.split,
        "seeds": list(asked.seeds),
        "k": sorted(set(asked.cutoffs) or CUTOFFS),
        "keep_seen": keep_seen,
        "candidates": _candidates(asked.inputs.rules),
        "counts": results.counts,
        "notes": [
            *describe_counts(results.counts, dataset, asked.split, keep_seen or tried_both_rules),
            *notes,
        ],
        "policies": results.rows(every_metric(asked.cutoffs)),
        "nearest_seconds": results.nearest_seconds,
    }


def replay_terms(schedule: Schedule, dataset: Dataset, policies: Iterable[Policy]) -> ReplayTerms:
    lagging = [str(s) for policy in policies for s in policy.sources if not s.is_incremental]
    lags = dict.fromkeys(lagging, format_duration(schedule.rebuild_every))
    longest = min(schedule.every, dataset.manifest["period"]["last"] - schedule.start)
    return ReplayTerms(
        format_duration(schedule.every), format_duration(longest), lags, schedule.start
    )


def _candidates(rules: NamedRules) -> str:
    """A short text that differs between runs with different allow or deny lists."""
    lists = {"allow": rules.allow or (), "deny": rules.deny}
    given = [
        f"{name} {len(ids)} ({storage.digest(sorted(ids))})" for name, ids in lists.items() if ids
    ]
    return ", ".join(given) or "all"


def row_label(row: dict[str, Any]) -> str:
    """A short name for a row of metrics.json. A blend's text is too long for a table."""
    roles = row.get("roles", [])
    role = next((role for role in roles if role not in _OUTCOMES), "")
    name = row["policy"]
    if role.endswith(" alone") or role in ("bestsellers", "control") or (role and "+" in name):
        name = _ROLE_NAMES.get(role, role)
    elif not role and roles:  # a baseline that is served with `retire`, unlike in its own row
        name = "baseline without dormant items"
    return name + "".join(f" ({outcome})" for outcome in _OUTCOMES if outcome in roles)


def timing(started: float) -> dict[str, float]:
    """For a run that began at `started`, in seconds since 1970, and ends now."""
    return {"started": started, "wall_seconds": time.time() - started}
