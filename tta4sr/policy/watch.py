"""How a shipped policy has done on events that it never saw, and when it needs a new sweep."""

import math
from dataclasses import dataclass, replace
from typing import Self

LEVEL = 0.75  # of the judged N@10. Real logs drift by less than this from week to week
_FEWEST, _MOST = 3, 30  # of the latest replays, which are pooled


@dataclass(frozen=True)
class Replayed:
    """The requests that came after one refresh, as the policy of that refresh answered them."""

    until: int  # the time of the last one
    requests: int
    users: int
    ndcg_at_10: float
    bestsellers_ndcg_at_10: float


@dataclass(frozen=True)
class Watch:
    judged_ndcg_at_10: float  # in the sweep's test
    keep_reloads: bool  # whether reloads were targets there
    sweep_again: bool = False
    record: tuple[Replayed, ...] = ()  # oldest first

    def with_record(self, record: tuple[Replayed, ...], interval: int) -> Self:
        """`sweep_again` if N@10 has been low for three `interval`s, and not by chance."""
        level = LEVEL * self.judged_ndcg_at_10
        # Refreshes that come sooner than `interval` must not make a bad hour count as three days.
        lately = sum(one.until > record[-1].until - 2.5 * interval for one in record)
        fewest = max(_FEWEST, lately)
        has_stayed_low = (
            len(record) >= fewest
            and record[0].until <= record[-1].until - 1.5 * interval
            and all(one.ndcg_at_10 < level for one in record[-fewest:])
        )
        pools = (record[-size:] for size in range(fewest, fewest + _MOST))
        is_low = has_stayed_low and any(_is_clearly_below(pool, level) for pool in pools)
        return replace(self, record=record, sweep_again=is_low)


def _is_clearly_below(pool: tuple[Replayed, ...], level: float) -> bool:
    """By two standard errors. Their estimate is the largest that a score from 0 to 1 can have at
    that level, with each user as one draw, so a few requests that all miss prove nothing."""
    requests, users = sum(one.requests for one in pool), sum(one.users for one in pool)
    total = sum(one.ndcg_at_10 * one.requests for one in pool)
    return total < requests * (level - 2 * math.sqrt(max(level * (1 - level), 0) / max(users, 1)))
