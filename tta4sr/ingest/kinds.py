"""Decides how each kind of event is used: as a target, only in histories, or not at all."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import polars as pl

from tta4sr.errors import InputError
from tta4sr.ingest.options import LogOptions

Use = Literal["target", "history", "ignored"]
EMPTY = "(empty)"  # the kind of a row that names none
MOST_KINDS = 127  # so that a kind's number is one byte
# Words for the opposite of interest. Those that start with \b must be whole words.
_OPPOSITE = re.compile(
    r"\b(remov(e|ed|es|al)|delet(e|ed|es|ion)|refund(ed|s)?|cancel(l?ed|s|l?ation)?|hide|hid|hidden"
    r"|dislike[ds]?|dismiss(ed)?|reject(ed)?|block(ed)?|mute[d]?|chargeback|negative"
    r"|un ?(like|follow|favou?rite|fav|save|bookmark|subscribe|star|pin|wish(list)?|cart)(r?e?d|s)?"
    r"|thumbs? ?down|down ?vote[ds]?|vote[ds]? ?down|(not ?|un|dis)interest(ed)?|swipe[d]? ?left"
    r"|(do ?not|don ?t|not) ?(like|recommend|show|relevant)|(remove|delete)d?from\w+)\b"
    r"|^(?!.*\b(visit|view|policy|to|user|customer))(.* )?return(ed|s)?\b|\bskip(ped|s)?$"
)


@dataclass(frozen=True)
class Kind:
    name: str  # as the log most often spells it
    rows: int
    use: Use


def kind_key(name: str) -> str:
    """The same for names that differ only in letter case or surrounding spaces."""
    return name.strip().casefold() or EMPTY


def use_of(name: str, options: LogOptions) -> Use:
    """How these options use a kind, also one that no log has had yet."""
    key = kind_key(name)
    if key in map(kind_key, options.target_kind):
        return "target"
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    if key in map(kind_key, options.ignore_kind) or _OPPOSITE.search(" ".join(words).lower()):
        return "ignored"
    return "history" if options.target_kind else "target"


def are_kinds(names: pl.Series, rows: int) -> bool:
    """Whether a column's distinct values can be kinds, and are not plainly ids or free text."""
    is_prose = (names.str.count_matches(r"\S+") > 5).sum() > len(names) / 4
    return len(names) <= min(MOST_KINDS, max(8, rows / 2)) and not is_prose


def number_kinds(
    codes: np.ndarray, spellings: pl.Series, options: LogOptions
) -> tuple[np.ndarray, tuple[Kind, ...]]:
    """`codes` index `spellings`. Targets get the lowest numbers, and among them the rarest, so
    that the lowest number is the one to keep where two events are merged."""
    by_key: dict[str, Counter[str]] = {}
    for spelling, rows in zip(spellings, np.bincount(codes).tolist(), strict=False):
        if rows:
            by_key.setdefault(kind_key(spelling), Counter())[spelling.strip() or EMPTY] += rows
    names = [(max(sorted(seen), key=seen.__getitem__), seen.total()) for seen in by_key.values()]
    kinds = [Kind(name, rows, use_of(name, options)) for name, rows in names]
    kinds.sort(key=lambda kind: (get_args(Use).index(kind.use), kind.rows, kind.name))
    numbers = {kind_key(kind.name): number for number, kind in enumerate(kinds)}
    by_code = np.array([numbers.get(kind_key(name or ""), 0) for name in spellings], np.int8)
    return by_code[codes], tuple(kinds)


def check_named(kinds: tuple[Kind, ...], options: LogOptions, location: str) -> None:
    """A flag that names a kind which the log lacks is most likely a slip."""
    known = [kind_key(kind.name) for kind in kinds]
    for flag, names in ("target", options.target_kind), ("ignore", options.ignore_kind):
        for name in [name for name in names if kind_key(name) not in known]:
            listed = ", ".join(sorted(repr(kind.name[:60]) for kind in kinds))
            raise InputError(
                f"{location} has no kind {name[:60]!r} for --{flag}-kind; choose from {listed}"
            )
