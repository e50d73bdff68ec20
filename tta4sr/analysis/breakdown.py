"""Splits a policy's gain by history length and target popularity, and lists its top items."""

from dataclasses import asdict
from typing import Any

import numpy as np

from tta4sr.analysis.metrics import Gain, per_user
from tta4sr.analysis.results import Results
from tta4sr.backbones.card import Catalogue
from tta4sr.data.dataset import Dataset
from tta4sr.policy.text import NONE, Policy

_GROUPS = 5
_MOST_SHOWN = 10


def breakdown(
    results: Results, policy: Policy, catalogue: Catalogue, dataset: Dataset
) -> dict[str, Any]:
    values, baseline = per_user(results.ranks[policy]), per_user(results.ranks[NONE])

    def by(feature: np.ndarray) -> list[dict[str, Any]]:
        edges = np.quantile(feature, np.arange(1, _GROUPS) / _GROUPS, method="lower")
        groups = np.unique(edges).searchsorted(feature)
        return [
            {"from": int(feature[rows].min()), "to": int(feature[rows].max()), "users": len(rows)}
            | {"gain": asdict(Gain.paired(values[rows], baseline[rows]))}
            for rows in (np.flatnonzero(groups == group) for group in np.unique(groups))
        ]

    titles = dict(zip(dataset.item_ids, dataset.items["title"].to_pylist(), strict=True))
    most_shown = []
    for number, lists in results.shown[policy].most_common(_MOST_SHOWN):
        item = catalogue.ids[number].as_py()
        lists_before = results.shown[NONE][number]
        most_shown.append(
            {"item_id": item, "title": titles.get(item), "lists": lists, "before": lists_before}
        )
    return {
        "policy": str(policy),
        "history_length": by(results.features["history_length"]),
        "target_popularity": by(results.features["target_popularity"]),
        "coverage": {str(p): len(shown) / len(catalogue) for p, shown in results.shown.items()},
        "most_shown": most_shown,
    }
