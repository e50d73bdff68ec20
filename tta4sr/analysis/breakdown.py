"""Splits a policy's gain by history length, target popularity and time; lists its top items."""

from dataclasses import asdict
from typing import Any

import numpy as np

from tta4sr.analysis.metrics import MAIN_METRIC, Gain
from tta4sr.analysis.results import Key, Results
from tta4sr.backbones.card import Catalogue
from tta4sr.data.dataset import Dataset
from tta4sr.durations import DAY, HOUR, format_duration
from tta4sr.policy.text import NONE, Policy

_GROUPS = 5
_MOST_SHOWN = 10
_FEWEST_STEPS, _MOST_STEPS = 2, 60  # of a chart over time


def breakdown(
    results: Results, policy: Policy, catalogue: Catalogue, dataset: Dataset
) -> dict[str, Any]:
    values, baseline = results.values(policy), results.values(NONE)
    users = np.arange(len(values)) if results.grouping.users is None else results.grouping.users

    def by(feature: np.ndarray) -> list[dict[str, Any]]:
        edges = np.quantile(feature, np.arange(1, _GROUPS) / _GROUPS, method="lower")
        groups = np.unique(edges).searchsorted(feature)
        return [
            {"from": int(feature[rows].min()), "to": int(feature[rows].max()), "users": len(rows)}
            | {"gain": asdict(Gain.paired(values[rows], baseline[rows], users[rows]))}
            for rows in (np.flatnonzero(groups == group) for group in np.unique(groups))
        ]

    titles = dict(zip(dataset.item_ids, dataset.items["title"].to_pylist(), strict=True))
    most_shown = []
    for item, lists in results.shown[policy].most_common(_MOST_SHOWN):
        lists_before = results.shown[NONE][item]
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


def over_time(results: Results, lines: dict[str, Key]) -> dict[str, Any]:
    """Each named pass's N@10 by week of the test period, or by day or hour if that is short."""
    times = results.grouping.times
    assert times is not None
    span = int(times[-1] - times[0])
    step = next((step for step in (7 * DAY, DAY) if span >= _FEWEST_STEPS * step), HOUR)
    step *= span // step // _MOST_STEPS + 1
    numbers, steps, requests = np.unique(
        (times - times[0]) // step, return_inverse=True, return_counts=True
    )
    means = {
        name: np.bincount(steps, results.values(key)) / requests for name, key in lines.items()
    }
    return {
        "step": format_duration(step),
        "starts": (times[0] + numbers * step).tolist(),
        "requests": requests.tolist(),
        MAIN_METRIC: {name: values.tolist() for name, values in means.items()},
    }
