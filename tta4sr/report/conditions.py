"""The conditions that a sweep's figures hold under, and warnings where they may mislead."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tta4sr.core.durations import NEVER, format_duration
from tta4sr.data.dataset import Dataset
from tta4sr.data.schedule import Schedule
from tta4sr.evaluation.evaluation import Sample
from tta4sr.ingest.dates import format_date
from tta4sr.policy.rules import NamedRules

_MANY_DORMANT = 0.02  # of the top-10 slots
_LEAST_COVERAGE = 0.8  # of the model's own
_MANY_DROPPED = 0.01


def judged_under(
    data: Dataset, counts: dict[str, int], rules: NamedRules, schedule: Schedule | None
) -> str:
    period, cutoffs, users = data.manifest["period"], data.manifest["cutoffs"], counts["users"]
    if not cutoffs:
        dates = (
            f", in a log from {_day(period['first'])} to {_day(period['last'])}" if period else ""
        )
        how = f"The last item of each of {users:,} users was held out{dates}."
    else:
        dates = f"from {_day(cutoffs['test'])} to {_day(period['last'])}"
        how = f"The first event of each of {users:,} users {dates} was held out"
        if schedule:
            every = schedule.every
            refreshed = f"refreshed every {format_duration(every)}" if every < NEVER else "frozen"
            how = (
                f"{counts['requests']:,} requests of {users:,} users were replayed {dates}, with "
                f"the counts from the log {refreshed}"
            )
        how += f". The choice was made on those from {_day(cutoffs['validation'])} until then."
    seen = "may be recommended again" if rules.keep_seen else "are never recommended"
    lists = {"allow": rules.allow or (), "deny": rules.deny}
    applied = [f" The {name} list has {len(ids):,} ids." for name, ids in lists.items() if ids]
    return f"{how} Items in the user's history {seen}.{''.join(applied)}"


def _day(time: int) -> str:
    return format_date(time)[:10]


def too_new_targets(data: Dataset, schedule: Schedule, sample: Sample | None) -> int:
    """The test's targets that had no event before their request's refresh."""
    user_ids, items, times = data.whole_log
    firsts = np.full(len(data.items), times.max())
    np.minimum.at(firsts, items.values, times)
    has_history = times > times[items.offsets[items.owners]]
    is_target = has_history & (times >= data.manifest["cutoffs"]["test"])
    if sample:
        is_target &= sample.holds(user_ids.to_pylist())[items.owners]
    return int(np.sum(firsts[items.values[is_target]] >= schedule.moments(times[is_target])))


def needs_replay(data: Dataset) -> bool:
    """Whether the log could be replayed, and this split of it is no ground for a decision."""
    is_unlike_serving = not data.manifest["cutoffs"] or _dropped_repeats(data) >= _MANY_DROPPED
    return bool(data.manifest["period"]) and is_unlike_serving


def _dropped_repeats(data: Dataset) -> float:
    return data.manifest["dropped"].get("repeat", 0) / data.manifest["input"]["rows"]


def warn_about(data: Dataset, chosen: str, breakdown: dict[str, Any]) -> Iterator[str]:
    manifest, dormant = data.manifest, breakdown["dormant"]
    if manifest["period"] and not manifest["cutoffs"]:
        yield (
            "This is the paper's leave-one-out protocol, which lets the model and the counts see "
            f"other users' later events. {_on_dormant(dormant, chosen, False)} Before you ship, "
            "judge it by a replay: `tta4sr prepare LOG --split replay --out DATASET`, then `train` "
            "or `import`, and `sweep` again."
        )
    elif dormant and dormant["slots"][chosen] > _MANY_DORMANT:
        yield _on_dormant(dormant, chosen, data.is_replay)
    if (coverage := breakdown["coverage"])[chosen] < _LEAST_COVERAGE * coverage["none"]:
        yield (
            f"Catalogue coverage falls: {coverage[chosen]:.0%} of the items are in some top 10, "
            f"down from {coverage['none']:.0%}."
        )
    if (dropped := _dropped_repeats(data)) >= _MANY_DROPPED:
        flag = "--split replay" if manifest["period"] else "--keep-repeats"
        yield (
            f"{dropped:.0%} of the log's rows repeat an item of their user and were dropped, so "
            f"buy-again lists could not be judged. `prepare {flag}` keeps them."
        )


def _on_dormant(dormant: dict[str, Any], chosen: str, is_replay: bool) -> str:
    span, shares = dormant["after"], dormant["slots"]
    when = f"the {span} before the request" if is_replay else f"the dataset's last {span}"
    plain = "" if chosen == "none" else f" ({shares['none']:.1%} for the model alone)"
    held = f"hold an item with no event in {when}{plain}"
    return f"{shares[chosen]:.1%} of the recommended slots {held}."
