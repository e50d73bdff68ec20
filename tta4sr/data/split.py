"""Decides which of a log's events a dataset keeps, the k-core, and which it holds out.

The k-core is the largest part of a log in which every user and every item has k events.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tta4sr.core.sequences import Log
from tta4sr.data.protocol import PERIODS, Protocol, RequestIndex, Split, is_target, target_from_end
from tta4sr.errors import InputError
from tta4sr.ingest.dates import format_date

SplitRule = Literal["last", "time", "replay"]
_LACKING = {
    "users": "events both before and in",
    "requests": "an event with an earlier one to go by in",
}


@dataclass(frozen=True)
class DatasetOptions:
    """How `tta4sr prepare` filters and splits a log's events, and where it finds item titles."""

    min_count: int = 5
    split: SplitRule | None = None  # by default `replay` if the log has times, else `last`
    validation_from: int | None = None  # nanoseconds since 1970 UTC
    test_from: int | None = None
    titles: str | None = None
    keep_reloads: bool = False  # as targets

    def __post_init__(self) -> None:
        dates = [date for date in (self.validation_from, self.test_from) if date is not None]
        if dates and self.split == "last":
            raise InputError("--validation-from and --test-from need --split time or replay")
        if len(dates) == 2 and dates[0] >= dates[1]:
            raise InputError("--validation-from must be earlier than --test-from")

    @property
    def protocol(self) -> Protocol:
        return Protocol(self.split == "replay")


def in_core(users: np.ndarray, items: np.ndarray, k: int) -> tuple[np.ndarray, dict[str, int]]:
    """Which events stay, and how many went because of their user or their item.

    Dropping a user can make an item rare, and the reverse, so go on until nothing changes.
    """
    codes = {"user": users, "item": items}
    counts = {role: np.bincount(values) for role, values in codes.items()}
    kept = np.ones(len(users), bool)
    dropped = {"rare_user": 0, "rare_item": 0}
    is_settled = False
    while not is_settled:
        is_settled = True
        for role in codes:
            rare = (counts[role] > 0) & (counts[role] < k)
            if rare.any():
                is_settled = False
                rows = np.flatnonzero(rare[codes[role]] & kept)
                kept[rows] = False
                dropped[f"rare_{role}"] += len(rows)
                for side in codes:
                    np.subtract.at(counts[side], codes[side][rows], 1)
    return kept, dropped


def _check_sequences(users: np.ndarray, of: str) -> None:
    if np.bincount(users).max() < 2:
        raise InputError(
            f"{of}: every user has only one event, repeats aside, so there is no next one to "
            "predict; give --user a column that stays the same over a person's or session's events"
        )


def check_not_empty(
    kept: np.ndarray, users: np.ndarray, items: np.ndarray, k: int, of: str
) -> None:
    if kept.any():
        return
    _check_sequences(users, of)
    tried = range(1, min(k, len(users) + 1))
    largest = bisect_left(tried, True, key=lambda less: not in_core(users, items, less)[0].any())
    core, _ = in_core(users, items, largest)
    raise InputError(
        f"{of}: nothing is left when every user and item needs {k} events; "
        f"--min-count {largest} is the highest that leaves data ({len(np.unique(users[core])):,} "
        f"users, {len(np.unique(items[core])):,} items, {core.sum():,} rows)"
    )


@dataclass(frozen=True)
class HeldOut:
    starts: dict[Split, np.ndarray]  # the position at which each period begins, for each user
    requests: dict[Split, RequestIndex]
    cutoffs: dict[Split, int] | None = None


def split_log(log: Log, users: np.ndarray, options: DatasetOptions) -> HeldOut:
    """`users` has each event's user."""
    _check_sequences(users, "the log")
    lengths, times, cutoffs = log.items.lengths, log.clock, None
    starts: dict[Split, np.ndarray]
    if not (targets := int(is_target(log.items).sum())):
        raise InputError("no event of a --target-kind is left; check --min-count and the filters")
    if options.split == "last":
        test = target_from_end(log.items, 1, lengths)
        starts = {"validation": target_from_end(log.items, 2, test), "test": test}
    else:
        _check_times_differ(users, times)
        cutoffs = _cutoffs(times, options.validation_from, options.test_from)
        starts = {
            period: np.bincount(users[times < cutoff], minlength=len(lengths))
            for period, cutoff in cutoffs.items()
        }
    protocol = options.protocol
    requests = {period: RequestIndex.of(log, starts, period, protocol) for period in PERIODS}
    for period, found in requests.items():
        if targets < len(times) and not len(found):
            dates = "move --validation-from and --test-from" if cutoffs else "use a longer log"
            raise InputError(
                f"too few events are targets ({targets:,} of {len(times):,}): no user has one for "
                f"{period} with a history before it; add a --target-kind or --keep-reloads, "
                f"or {dates}"
            )
        if cutoffs and not len(found):
            raise InputError(
                f"no user has {_LACKING[protocol.unit]} the {period} period (validation from "
                f"{format_date(cutoffs['validation'])}, test from {format_date(cutoffs['test'])}); "
                f"choose --validation-from and --test-from between {format_date(times.min())} and "
                f"{format_date(times.max())}, or use --split last"
            )
    return HeldOut(starts, requests, cutoffs)


def _check_times_differ(users: np.ndarray, times: np.ndarray) -> None:
    if not (np.diff(times)[users[1:] == users[:-1]]).any():
        whose = "the log's" if times.min() == times.max() else "each user's"
        raise InputError(
            f"all of {whose} events have the same time, so none can be predicted from an earlier "
            "one; check --time and --user, or use --split last --ties file if the rows are in order"
        )


def _cutoffs(times: np.ndarray, validation: int | None, test: int | None) -> dict[Split, int]:
    """By default 80:10:10. With one date given, the other keeps those proportions on its side."""

    def quantile(part: np.ndarray, share: float) -> int:
        part = part if len(part) else times
        position = int(len(part) * share)
        return int(np.partition(part, position)[position])

    if validation is None:
        validation = quantile(times, 0.8) if test is None else quantile(times[times < test], 8 / 9)
        test = quantile(times, 0.9) if test is None else test
    elif test is None:
        test = quantile(times[times >= validation], 0.5)
    return {"validation": validation, "test": test}
