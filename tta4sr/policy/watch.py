"""How a shipped policy has done on events that it never saw, and when it needs a new sweep."""

import math
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from statistics import fmean
from typing import Self

from tta4sr.core.durations import DAY

LEVEL = 0.75  # of the judged N@10
_FEWEST_DAYS, _MOST_DAYS = 4, 30  # that had a refresh. Real logs have three bad days in a row


@dataclass(frozen=True)
class Replayed:
    """The requests that came after one refresh, as the policy of that refresh answered them."""

    until: int  # the time of the last one
    requests: int = field(metadata={"ge": 1})  # which pydantic checks as policy.json is read
    users: int = field(metadata={"ge": 1})
    ndcg_at_10: float
    bestsellers_ndcg_at_10: float


@dataclass(frozen=True)
class Watch:
    judged_ndcg_at_10: float = field(metadata={"ge": 0, "le": 1})  # in the sweep's test
    keep_reloads: bool  # whether reloads were targets there
    sweep_again: bool = False
    record: tuple[Replayed, ...] = ()  # oldest first

    def with_record(self, record: tuple[Replayed, ...]) -> Self:
        """`sweep_again` if N@10 was low on each of the latest days, and not by chance."""
        level = LEVEL * self.judged_ndcg_at_10
        by_age = groupby(reversed(record), lambda one: round((record[-1].until - one.until) / DAY))
        days = [[*own] for _, own in by_age][:_MOST_DAYS]
        pools = [*accumulate(days)][_FEWEST_DAYS - 1 :]
        has_stayed_low = all(_mean(day) < level for day in days[:_FEWEST_DAYS])
        is_clear = any(_mean(pool) < level - _margin(pool, level) for pool in pools)
        return replace(self, record=record, sweep_again=has_stayed_low and is_clear)


def _mean(pool: list[Replayed]) -> float:
    return fmean([one.ndcg_at_10 for one in pool], [one.requests for one in pool])


def _margin(pool: list[Replayed], level: float) -> float:
    """Two standard errors, by the largest variance that a score from 0 to 1 can have at that level,
    with a user as one draw. So a few requests that all miss prove nothing."""
    return 2 * math.sqrt(level * (1 - level) / sum(one.users for one in pool))
