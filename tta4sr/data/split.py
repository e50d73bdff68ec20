"""Splits each user's events into training, validation and test, by position or by time."""

from dataclasses import dataclass

import numpy as np

from tta4sr.data.options import DatasetOptions
from tta4sr.errors import InputError
from tta4sr.ingest.dates import format_date
from tta4sr.ingest.events import EventTable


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
    lengths = np.bincount(users)
    if options.split == "last":  # a user's first event is always a training event
        return SplitPoints(lengths, np.maximum(lengths - 2, 1), np.maximum(lengths - 1, 1), None)
    times = events.table["time"].to_numpy()
    cutoffs = _cutoffs(times, options.validation_from, options.test_from)
    before = [np.bincount(users[times < at], minlength=len(lengths)) for at in cutoffs.values()]
    split = SplitPoints(lengths, before[0], before[1], cutoffs)
    for period, cases in split.cases.items():
        if not cases:
            raise InputError(
                f"no user has events both before and in the {period} period (validation from "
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
