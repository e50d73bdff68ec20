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
    """Enough to tell runs with different lists apart."""
    lists = {"allow": rules.allow or (), "deny": rules.deny}
    given = [
        f"{name} {len(ids)} ({storage.digest(sorted(ids))})" for name, ids in lists.items() if ids
    ]
    return ", ".join(given) or "all"


def row_label(row: dict[str, Any]) -> str:
    """A short name for a row of metrics.json. A blend's text is too long for a table."""
    roles = [role for role in row.get("roles", []) if role != "chosen"]
    name = roles[0] if roles and "+" in row["policy"] else row["policy"]
    if roles and roles[0].endswith(" alone"):
        name = roles[0]
    name = {"control": "control: popularity prior", "evidence": "all evidence, no model"}.get(
        name, name
    )
    return name + " (chosen)" * ("chosen" in row.get("roles", []))
