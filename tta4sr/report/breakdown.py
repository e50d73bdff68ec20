"""Looks behind a policy's gain: who gains and when, and what its lists hold."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tta4sr.backbones.catalogue import Catalogue
from tta4sr.core.durations import DAY, HOUR, duration_of, format_duration
from tta4sr.core.sequences import PAD
from tta4sr.data.dataset import MANY_REPEATS, Dataset
from tta4sr.data.schedule import Schedule, dormancy
from tta4sr.evaluation.evaluation import Key, Results
from tta4sr.evaluation.metrics import MAIN_METRIC, Gain
from tta4sr.policy.text import NONE, Policy

_GROUPS = 5
_MOST_SHOWN = 10
_FEWEST_STEPS, _MOST_STEPS = 2, 60  # of a chart over time


def breakdown(
    results: Results, policy: Policy, catalogue: Catalogue, dataset: Dataset
) -> dict[str, Any]:
    values, baseline = results.values(policy), results.values(NONE)
    users = results.grouping.users

    def by(column: str) -> list[dict[str, Any]]:
        feature = np.concatenate([piece.to_numpy() for _, piece in results.details(column)])
        edges = np.quantile(feature, np.arange(1, _GROUPS) / _GROUPS, method="lower")
        groups = np.unique(edges).searchsorted(feature)
        return [
            {"from": int(feature[rows].min()), "to": int(feature[rows].max()), "users": len(rows)}
            | {"gain": asdict(Gain.paired(values[rows], baseline[rows], users[rows]))}
            for rows in (np.flatnonzero(groups == group) for group in np.unique(groups))
        ]

    titles = dict(zip(dataset.item_ids, dataset.items["title"].to_pylist(), strict=True))
    shown = {one: _shown(results, one) for one in results.detailed}
    most_shown = [
        {"item_id": item, "title": titles.get(item), "lists": lists, "before": shown[NONE][item]}
        for item, lists in shown[policy].most_common(_MOST_SHOWN)
    ]
    return {
        "policy": str(policy),
        "history_length": by("history_length"),
        "target_popularity": by("target_popularity"),
        "coverage": {str(one): len(items) / len(catalogue) for one, items in shown.items()},
        "dormant": _dormant(results, dataset) if dataset.manifest["period"] else None,
        "repeats": _repeats(results),
        "most_shown": most_shown,
        "examples": _examples(results, policy, titles) if policy != NONE else [],
    }


def _shown(results: Results, policy: Policy) -> Counter[str]:
    """How many lists hold each item."""
    shown: Counter[str] = Counter()
    for _, lists in results.details(str(policy)):
        items, counts = lists.flatten().value_counts().flatten()
        shown.update(dict(zip(items.to_pylist(), counts.to_pylist(), strict=True)))
    return shown


def _repeats(results: Results) -> dict[str, Any] | None:
    """If many targets repeat an item of their history: by policy, the share of those and of the
    others that are in the top 10, and the share of the top 10 that the user had seen."""

    def flags(column: str) -> np.ndarray:
        return np.concatenate([np.asarray(lists.flatten()) for _, lists in results.details(column)])

    def share(marks: np.ndarray) -> float:
        return float(marks.sum() / max(marks.size, 1))

    if share(is_repeat := flags("is_repeat")) < MANY_REPEATS:
        return None
    found = {
        str(policy): {
            "repeats_found": share(results.ranks[policy][:, is_repeat] <= 10),
            "first_times_found": share(results.ranks[policy][:, ~is_repeat] <= 10),
            "seen_slots": share(flags(f"seen in {policy}")),
        }
        for policy in results.detailed
    }
    return {
        "repeats": int(is_repeat.sum()),
        "first_times": int((~is_repeat).sum()),
        "policies": found,
    }


def _dormant(results: Results, dataset: Dataset) -> dict[str, Any]:
    """The share of top-10 slots whose item had no recent event: before the request under replay,
    and otherwise at the end of the log, which is when the policy would be shipped."""
    log, times = dataset.whole_log.items, dataset.whole_log.clock
    items, requested, span, shares = log.values, results.grouping.times, dormancy(dataset), {}
    if requested is None:  # then only each item's last event matters
        items, lasts = np.arange(len(dataset.items)), np.full(len(dataset.items), times.min())
        np.maximum.at(lasts, log.values, times)
        times = lasts
    activity, end = _Activity(items, times), dataset.period["last"] + 1
    for policy in results.detailed:
        dormant = slots = 0
        for rows, lists in results.details(str(policy)):
            moments = end if requested is None else requested[rows].repeat(lists.value_lengths())
            listed = (
                pc.index_in(lists.flatten(), dataset.items["item_id"]).fill_null(PAD).to_numpy()
            )
            dormant += activity.is_dormant(
                listed.astype(np.int64), moments, duration_of(span)
            ).sum()
            slots += len(listed)
        shares[str(policy)] = float(dormant / max(slots, 1))
    return {"after": span, "slots": shares}


class _Activity:
    """Tells whether an item had an event in a span of time."""

    def __init__(self, items: np.ndarray, times: np.ndarray) -> None:
        """One entry of each per event."""
        self._times, ranks = np.unique(times, return_inverse=True)
        self._stride = len(self._times) + 1
        self._keys = np.sort(items.astype(np.int64) * self._stride + ranks)

    def is_dormant(self, items: np.ndarray, moments: np.ndarray | int, span: int) -> np.ndarray:
        """Whether each item had no event in the `span` before its moment. PAD never had one."""
        first, stop = (
            self._keys.searchsorted(items * self._stride + self._times.searchsorted(time))
            for time in (moments - span, moments)
        )
        return first == stop


def _examples(
    results: Results, policy: Policy, titles: dict[str, str | None]
) -> list[dict[str, Any]]:
    """The first request that gains, the first that loses and the first that does neither, each with
    the share of its kind, so that the examples cannot flatter. They name no user."""
    after, before = (results.grouping.values(results.ranks[one][:1]) for one in (policy, NONE))
    kinds = {"better": after > before, "worse": after < before, "the same": after == before}
    columns = {"history": "history", "before": str(NONE), "after": str(policy)}
    examples = []
    for change, is_such in kinds.items():
        if is_such.any():
            row = int(is_such.argmax())
            lists = {name: results.detail(column, row) for name, column in columns.items()}
            targets = results.detail("targets", row)
            lists["targets"] = targets[:_MOST_SHOWN]
            examples.append(
                {"change": change, "share": float(is_such.mean())}
                | {"more_targets": len(targets) - len(lists["targets"])}
                | {
                    name: [
                        {"item_id": id, "title": titles.get(id), "is_target": id in targets}
                        for id in ids
                    ]
                    for name, ids in lists.items()
                }
            )
    return examples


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


def too_new_targets(data: Dataset, schedule: Schedule) -> int:
    """The test's targets that had no event before their request's refresh."""
    firsts, requests = data.whole_log.first_times(), data.locate("test")
    moments = schedule.moments(requests.times).repeat(requests.sizes)
    return int(np.sum(firsts[requests.baskets.values] >= moments))
