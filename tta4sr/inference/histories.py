"""Reads a caller's history as the judged log was read: its ids, and any times and kinds."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np

from tta4sr import limits
from tta4sr.core.durations import SECOND
from tta4sr.core.ids import as_ids, is_sequence, plain
from tta4sr.core.kinds import is_opposite, kind_codes
from tta4sr.core.sequences import PAD, Sequences, seconds_before
from tta4sr.errors import InputError
from tta4sr.inference.candidates import Candidates
from tta4sr.ingest.dates import RECENT, format_date, parse_date
from tta4sr.ingest.options import Use
from tta4sr.policy.stored import StoredPolicy


@dataclass(frozen=True)
class History:
    items: list[int]  # the candidates among its events, by number
    columns: dict[str, np.ndarray]  # their "times" and "kinds", as `Sequences` hold them
    events: int  # with those of unknown items
    disliked: list[int]  # no events, but seen all the same


def joined(histories: list[History], columns: Iterable[str]) -> Sequences:
    found = {name: np.concatenate([one.columns[name] for one in histories]) for name in columns}
    return Sequences.from_lists(one.items for one in histories).with_columns(**found)


class HistoryReader:
    def __init__(self, stored: StoredPolicy, candidates: Candidates) -> None:
        self._stored = stored
        self._numbers = {item: number for number, item in enumerate(candidates.ids.to_pylist())}
        if candidates.has_float_ids:
            for number, item in enumerate(candidates.plain_ids.to_pylist()):
                self._numbers.setdefault(item, number)

    def known(self, ids: Iterable[str]) -> list[int]:
        return [item for item in self._numbered(ids) if isinstance(item, int)]

    def read(self, history: Sequence[str], times: Any, kinds: Any, now: Any) -> History:
        ids = as_ids(history, in_order=True)
        if len(ids) > limits.HISTORY_LENGTH:
            raise InputError(f"a history is longer than the limit of {limits.HISTORY_LENGTH:,}")
        events, columns, rules = self._numbered(ids), {}, self._stored.histories
        places, disliked = [*range(len(ids))], []
        moment = None if now is None else _nanoseconds(now)
        same: Sequence[object] = range(len(ids)) if rules.keep_repeats else events  # count once
        if times is not None:
            given = np.array([*map(_nanoseconds, _per_event("times", times, len(ids)))], np.int64)
            columns["times"] = _ages(given, moment)
            if rules.keep_repeats and rules.merge_duplicates:
                same = [*zip(events, given.tolist(), strict=True)]
        if kinds is not None:
            names = [_name(kind) for kind in _per_event("kinds", kinds, len(ids))]
            uses = {name: self._use_of(name) for name in dict.fromkeys(names)}
            opposites = {name for name in uses if uses[name] == "ignored" and is_opposite(name)}
            disliked = self.known(ids[at] for at in places if names[at] in opposites)
            # Targets first, so that a purchase is not merged into its view.
            places = [
                at for use in ("target", "history") for at in places if uses[names[at]] == use
            ]
            columns["kinds"] = kind_codes(names)
        places = sorted({same[at]: at for at in reversed(places)}.values())
        numbers = [item if isinstance(item, int) else PAD for item in events]
        kept = [at for at in places if numbers[at] != PAD]
        columns = {name: column[kept] for name, column in columns.items()}
        return History([numbers[at] for at in kept], columns, len(places), disliked)

    def _numbered(self, ids: Iterable[str]) -> list[int | str]:
        """Each id's candidate number, or the id itself if it has none."""
        known = self._numbers
        return [known[x] if x in known else known.get(plain(x.strip()), x) for x in ids]

    def _use_of(self, kind: str) -> Use:
        """An unknown one is refused, since a slip in its name would change the list unseen."""
        reading, log = self._stored.reading, self._stored.last_log
        use = "target" if reading.kind == "none" else reading.use_of(kind)
        if use != "ignored" and log and log.kinds and not log.had_kind(kind):
            raise InputError(
                f"the policy's log has no events of the kind {kind!r:.60}; spell it as the log "
                "does, or `refresh` the policy if the kind is new"
            )
        return use


def _per_event(name: str, given: Any, events: int) -> list[Any]:
    if not is_sequence(given):
        raise InputError(f"{name} needs a list, or None, for each history; found {given!r:.40}")
    if len(entries := given.to_pylist() if hasattr(given, "to_pylist") else [*given]) != events:
        raise InputError(f"a history has {events:,} items and {len(entries):,} {name}")
    return entries


def _name(kind: Any) -> str:
    if not isinstance(kind, str | int | np.integer | None):
        raise InputError(f"a kind must be a name, found {kind!r:.40}")
    return "" if kind is None else str(kind)


def _ages(times: np.ndarray, now: int | None) -> np.ndarray:
    for at in np.flatnonzero(times[1:] < times[:-1])[:1]:
        raise InputError(
            f"times must be in order, oldest first; {format_date(times[at + 1])} "
            f"follows {format_date(times[at])}"
        )
    if now is None:
        if any(times[-1:] < RECENT[0] * SECOND):
            raise InputError("these times are no dates, so give `now` on the same scale")
        now = int(times.max(initial=time.time_ns()))  # the caller's clock may be ahead of ours
    if any(times[-1:] > now):
        raise InputError(f"the time {format_date(times[-1])} is after now, {format_date(now)}")
    return seconds_before(now, times)


def _nanoseconds(given: Any) -> int:
    """Dates and datetimes of Python, NumPy and pandas all print as ISO text."""
    text = str(given)
    if isinstance(given, Number) and not isinstance(given, bool | complex):
        text = f"{Decimal(text):f}"
        text += ".0" * (len(text) == len("2024") and text.isdecimal())  # a count, and no year
    return parse_date(text)
