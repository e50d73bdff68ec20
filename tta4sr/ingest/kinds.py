"""Decides how each kind of event is used: as a target, only in histories, or not at all."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import get_args

import polars as pl

from tta4sr.core.kinds import EMPTY, kind_key
from tta4sr.errors import InputError
from tta4sr.ingest.columns import listing
from tta4sr.ingest.options import LogOptions, Use

MOST_KINDS = 127  # so that a kind's number is one byte
_VAGUE_COLUMNS = "type", "kind"  # these may describe the item


@dataclass(frozen=True)
class Kind:
    name: str  # as the log most often spells it
    rows: int
    use: Use


def number_kinds(
    table: pl.DataFrame, spellings: pl.Series, column: str, options: LogOptions, location: str
) -> tuple[pl.DataFrame, tuple[Kind, ...]]:
    """`table["kind"]` indexes `spellings`, and then the kinds. Targets get the lowest numbers, and
    among them the rarest, so that the lowest is the one to keep where two events are merged.
    A column that was found by its name is dropped if it plainly holds something else."""
    names = spellings.drop_nulls()
    if options.kind and len(names) > MOST_KINDS:
        raise InputError(
            f"{location}: {options.kind[:60]!r} has more than the limit of {MOST_KINDS} kinds; "
            "give another column with --kind, or --kind none"
        )
    is_named = options.kind or options.target_kind or options.ignore_kind
    if names.is_empty() or not (options.kind or _are_kinds(names, table)):
        return table.drop("kind", strict=False), ()
    if not is_named and kind_key(column) in _VAGUE_COLUMNS:
        described = table.select("item", "kind").drop_nulls()
        if described.n_unique() == described["item"].n_unique():  # no item has two values
            return table.drop("kind"), ()
    is_event = pl.col("is_event") & pl.col("item").is_not_null()
    groups = table.group_by("kind").agg(pl.len(), is_event.any()).rows()
    name_of = {code: EMPTY if code is None else spellings[code].strip() for code, _, _ in groups}
    rows_by_spelling: defaultdict[str, Counter[str]] = defaultdict(Counter)
    # A kind that never has an item, such as a login, is ignored, and is no sign of a broken export.
    with_items = {EMPTY, *map(kind_key, options.target_kind)}
    for code, rows, has_item in groups:
        rows_by_spelling[kind_key(name_of[code])][name_of[code]] += rows
        if has_item:
            with_items.add(kind_key(name_of[code]))
    kinds = []
    for key, counts in rows_by_spelling.items():
        name = max(sorted(counts), key=counts.__getitem__)
        use = options.use_of(name) if key in with_items else "ignored"
        kinds.append(Kind(name, counts.total(), use))
    kinds.sort(key=lambda kind: (get_args(Use).index(kind.use), kind.rows, kind.name))
    keys = [kind_key(kind.name) for kind in kinds]
    numbers = {code: keys.index(kind_key(name)) for code, name in name_of.items()}
    numbered = pl.col("kind").replace_strict(numbers, return_dtype=pl.Int8)
    return table.with_columns(numbered), tuple(kinds)


def _are_kinds(names: pl.Series, table: pl.DataFrame) -> bool:
    """Whether a column's distinct values are neither ids nor free text."""
    is_prose = (names.str.count_matches(r"\S+") > 5).sum() > len(names) / 4
    return len(names) <= min(MOST_KINDS, max(8, len(table) / 2)) and not is_prose


def check_named(kinds: tuple[Kind, ...], options: LogOptions, location: str) -> None:
    """A flag that names a kind which the log lacks is most likely a slip."""
    known = {kind_key(kind.name): kind.name for kind in kinds}
    for name in (*options.target_kind, *options.ignore_kind):
        if kind_key(name) not in known:
            choices = f"choose from {listing(sorted(known.values()))}"
            remedy = choices if kinds else "name the column of kinds with --kind"
            raise InputError(f"{location} has no events of the kind {name[:60]!r}; {remedy}")
