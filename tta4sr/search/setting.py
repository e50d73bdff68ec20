"""What a dataset and the sweep's flags mean for a search: its baselines and its rules."""

from dataclasses import dataclass, field
from typing import Self

from tta4sr.core.durations import format_duration
from tta4sr.data.dataset import Dataset
from tta4sr.data.schedule import dormancy, pace
from tta4sr.policy.text import Part, Policy


@dataclass(frozen=True)
class Setting:
    is_replay: bool = False
    keep_seen: bool = False  # the sweep's own rule
    tries_both_rules: bool = False  # each row takes the seen-item rule that is better for it
    baselines: dict[str, Policy] = field(default_factory=dict)  # by role
    retire: Part | None = None  # added to a policy with evidence, if it costs next to nothing

    @classmethod
    def of(cls, data: Dataset, keep_seen: bool | None) -> Self:
        """`keep_seen` is the flag, or None if it was not given."""
        has_repeats = keep_seen is not False and _has_repeats(data)
        texts, popular = {}, "popularity"
        if data.manifest["period"]:
            popular = texts["bestsellers"] = f"recent:half_life={format_duration(7 * pace(data))}"
        if has_repeats:  # the weight is so large that popularity only orders equal counts
            texts["buy again"] = f"repeat:by=count,weight=1000+{popular}"
        return cls(
            data.is_replay,
            bool(keep_seen),
            has_repeats and keep_seen is None,
            {role: Policy.parse(text) for role, text in texts.items()},
            Part.of("retire", {"after": dormancy(data)}) if data.is_replay else None,
        )

    @property
    def may_keep_seen(self) -> bool:
        return self.keep_seen or self.tries_both_rules


def _has_repeats(data: Dataset) -> bool:
    """Among the targets that are searched on. Without any, excluding seen items cannot lose."""
    if not data.manifest["options"]["keep_repeats"]:
        return False
    stop = data.searched_requests() if data.is_replay else None
    return bool(data.cases("validation", 0, stop).repeats().any())
