"""Splits each user's events into training, validation and test, by position or by time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tta4sr import limits
from tta4sr.data.k_core import check_not_empty, check_sequences, in_core
from tta4sr.data.options import DatasetOptions
from tta4sr.data.requests import PERIODS, RequestList, find_requests
from tta4sr.errors import InputError
from tta4sr.ingest.dates import format_date
from tta4sr.ingest.events import EventTable
from tta4sr.ingest.files import quoted


@dataclass(frozen=True)
class SplitPoints:
    lengths: np.ndarray
    validation_start: np.ndarray
    test_start: np.ndarray
    cutoffs: dict[str, int] | None

    @property
    def cases(self) -> dict[str, int]:
        """How many users have both a history and a target in each period."""
        validation = (self.validation_start > 0) & (self.validation_start < self.test_start)
        test = (self.test_start > 0) & (self.test_start < self.lengths)
        return {"validation": int(validation.sum()), "test": int(test.sum())}


def split_events(events: EventTable, options: DatasetOptions) -> SplitPoints:
    users = events.table["user"].to_numpy()
    check_sequences(users, "the log")
    lengths = np.bincount(users)
    if options.split == "last":  # a user's first event is always a training event
        return SplitPoints(lengths, np.maximum(lengths - 2, 1), np.maximum(lengths - 1, 1), None)
    times = events.table["time"].to_numpy()
    if not (np.diff(times)[users[1:] == users[:-1]]).any():
        whose = "the log's" if times.min() == times.max() else "each user's"
        raise InputError(
            f"all of {whose} events have the same time, so none can be predicted from an earlier "
            "one; check --time and --user, or use --split last --ties file if the rows are in order"
        )
    cutoffs = _cutoffs(times, options.validation_from, options.test_from)
    before = [np.bincount(users[times < at], minlength=len(lengths)) for at in cutoffs.values()]
    split = SplitPoints(lengths, before[0], before[1], cutoffs)
    cases, lacking = split.cases, "events both before and in"
    if options.split == "replay":
        cases = {name: len(find_requests(users, times, cutoffs, name)) for name in PERIODS}
        lacking = "an event with an earlier one to go by in"
    for period, count in cases.items():
        if not count:
            raise InputError(
                f"no user has {lacking} the {period} period (validation from "
                f"{format_date(cutoffs['validation'])}, test from {format_date(cutoffs['test'])}); "
                f"choose --validation-from and --test-from between {format_date(times.min())} and "
                f"{format_date(times.max())}, or use --split last"
            )
    return split


def _cutoffs(times: np.ndarray, validation: int | None, test: int | None) -> dict[str, int]:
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


def describe_replay(
    events: EventTable, split: SplitPoints, min_count: int, log: str
) -> dict[str, Any]:
    """The fields of dataset.json that count requests, and what the model will train on."""
    assert split.cutoffs
    users, items, times = (events.table[name].to_numpy() for name in ("user", "item", "time"))
    periods = {name: find_requests(users, times, split.cutoffs, name) for name in PERIODS}
    for found in periods.values():
        _check_histories(found, users, events)
    if not (early := times < split.cutoffs["validation"]).any():
        raise InputError(f"{log} has no event before the validation period; move --validation-from")
    users, items = users[early], items[early]
    kept, _ = in_core(users, items, min_count)
    check_not_empty(kept, users, items, min_count, f"{log}, before the validation period")
    validation = periods["validation"]
    replay = {
        "targets": {name: int(found.sizes.sum()) for name, found in periods.items()},
        "without_history": {name: found.without_history for name, found in periods.items()},
        "confirm_from": int(validation.times[len(validation) // 2]),
        "earlier_events": len(users),
        "core": {
            "users": len(np.unique(users[kept])),
            "items": len(np.unique(items[kept])),
            "interactions": int(kept.sum()),
        },
    }
    return {"cases": {name: len(found) for name, found in periods.items()}, "replay": replay}


def _check_histories(requests: RequestList, users: np.ndarray, events: EventTable) -> None:
    """Each request holds a copy of its history, so a shared id or a bot could fill the memory."""
    held = np.bincount(requests.users, requests.firsts - users.searchsorted(requests.users))
    if held.max() > limits.REPLAYED_HISTORY:
        raise InputError(
            f"the requests of user {quoted(events.user_ids[int(held.argmax())])} have "
            f"{held.max():,.0f} events in their histories and the limit is "
            f"{limits.REPLAYED_HISTORY:,}; remove that user, or shorten the log with --since"
        )
