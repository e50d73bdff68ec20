"""The folder of an evaluation or a sweep, and the fields of its metrics.json."""

from typing import Any

from tta4sr import storage
from tta4sr.analysis.caveats import describe_counts
from tta4sr.analysis.exports import TABLES
from tta4sr.analysis.results import Results
from tta4sr.backbones.card import ModelCard
from tta4sr.data.dataset import Dataset
from tta4sr.jobs.evaluation import Evaluation
from tta4sr.policy import stored
from tta4sr.policy.rules import NamedRules

EVALUATION = storage.Format("evaluation", "metrics.json", 1, "`tta4sr eval`", ("ranks", "logs"))
REPORT = "report.html"
SWEEP = storage.Format(
    "sweep",
    "metrics.json",
    1,
    "`tta4sr sweep`",
    (*EVALUATION.entries, REPORT, *TABLES, stored.FORMAT.manifest, stored.INDEX_FILE),
)
_ROLE_NAMES = {"control": "control: popularity prior", "evidence": "all evidence, no model"}


def describe(
    asked: Evaluation, dataset: Dataset, card: ModelCard, results: Results, notes: list[str]
) -> dict[str, Any]:
    keep_seen = asked.inputs.rules.keep_seen
    return {
        "dataset": {"name": dataset.manifest["name"], "fingerprint": dataset.fingerprint},
        "model": {
            "name": storage.name(card.location),
            "backbone": card.manifest["backbone"],
            "fingerprint": card.fingerprint,
        },
        "split": asked.split,
        "seeds": list(asked.seeds),
        "keep_seen": keep_seen,
        "candidates": _candidates(asked.inputs.rules),
        "counts": results.counts,
        "notes": [*describe_counts(results.counts, dataset, asked.split, keep_seen), *notes],
        "policies": results.rows(),
        "nearest_seconds": results.nearest_seconds,
    }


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
    role = next((role for role in roles if role != "chosen"), "")
    name = row["policy"]
    if role.endswith(" alone") or (role and "+" in name):
        name = _ROLE_NAMES.get(role, role)
    return f"{name} (chosen)" if "chosen" in roles else name
