"""Reads a log's files into one table of events with integer ids, and counts the dropped rows."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from tta4sr.core.ids import WHOLE_FLOAT, plain
from tta4sr.errors import InputError, warn
from tta4sr.ingest import files, id_checks, kinds
from tta4sr.ingest.columns import PARTNERS, Wanted
from tta4sr.ingest.dates import format_date
from tta4sr.ingest.finding import find_files
from tta4sr.ingest.kinds import Kind
from tta4sr.ingest.options import LogOptions, user_hash
from tta4sr.ingest.readers import OpenFile, open_file
from tta4sr.ingest.stray_times import real_period
from tta4sr.ingest.time_of_day import read_times

_ITEM_COLUMNS = {"amazon2023": "parent_asin"}  # its `asin` is one colour or size of the item
_FEW_ROWS = 10  # so many incomplete rows are let through, however small the log
_polars_user: dict[str, int] = {}


@dataclass(frozen=True)
class EventTable:
    """`table` has `user` and `item`, which index the ids, `time` if the log has times, and
    `kind`, which indexes `kinds`, if it has kinds."""

    table: pl.DataFrame
    user_ids: pl.Series
    item_ids: pl.Series
    options: LogOptions  # with the format and the column names that were detected
    dropped: dict[str, int]  # cause -> number of rows
    low_rated: pl.DataFrame | None = None  # the `user` and `item` of what --min-rating dropped
    kinds: tuple[Kind, ...] = ()  # the ignored ones too, though their rows are gone
    other_user: str | None = None  # a column that could also be the user, and was not taken

    @property
    def has_times(self) -> bool:
        return "time" in self.table.columns


def read_events(
    location: str, options: LogOptions, as_spelled: bool = False, may_lack_kinds: bool = False
) -> EventTable:
    """The rows that pass the filters, in file order. `as_spelled` keeps ids such as `7.0`."""
    refuse_after_fork()
    # Ids are coded as categories. Polars frees those that no column uses, so keep an empty column.
    codes = {
        role: pl.Series(dtype=pl.Categorical(pl.Categories.random()))
        for role in ("user", "item", "kind")
    }
    dropped: Counter[str] = Counter()
    table, detected = _read_files(location, options, codes, dropped)
    _check_complete(len(table), +dropped, options.max_incomplete, location)
    users, user_ids = _renumber(table["user"], codes["user"], as_spelled)
    items, item_ids = _renumber(table["item"], codes["item"], as_spelled)
    table = table.with_columns(user=users, item=items)
    is_dropped = _dropped_users(user_ids, options, location)
    is_nobody = id_checks.are_placeholders(user_ids)
    for cause, marks in ("dropped_user", is_dropped), ("placeholder_user", is_nobody):
        if marks.any():
            table = _filter(table, ~pl.lit(marks).gather(pl.col("user")), cause, dropped)
    id_checks.check_ids(user_ids.filter(~is_dropped & ~is_nobody), "user", location)
    id_checks.check_ids(item_ids, "item", location)
    found: tuple[Kind, ...] = ()
    if "kind" in table.columns and len(table):
        spellings = cast(pl.Categorical, codes["kind"].dtype).categories.to_series()
        if options.kind or kinds.are_kinds(spellings.drop_nulls(), len(table)):
            numbers, found = kinds.number_kinds(table["kind"].to_numpy(), spellings, options)
            is_kept = pl.col("kind") < sum(kind.use != "ignored" for kind in found)
            table = _filter(table.with_columns(kind=numbers), is_kept, "ignored_kind", dropped)
    if not found:
        table, detected = table.drop("kind", strict=False), replace(detected, kind="none")
    if not may_lack_kinds:
        kinds.check_named(found, options, location)
    if "time" in table.columns:
        table = _without_stray_times(table, options, dropped, location)
    table, low_rated = _apply_filters(table, options, dropped)
    causes = {cause: rows for cause, rows in dropped.items() if rows}
    if table.is_empty():
        raise InputError(_why_empty(location, causes))
    for cause, rows in causes.items():
        if cause.startswith("no_"):
            warn(f"{location}: dropped {rows:,} rows with {cause.replace('_', ' ')}")
    if rows := dropped["placeholder_user"]:
        named = ", ".join(user_ids.filter(is_nobody & ~is_dropped))
        warn(f"{location}: dropped {rows:,} rows whose user stands for no one: {named}")
    id_checks.warn_of_heavy_users(table["user"].to_numpy(), user_ids, location)
    return EventTable(table, user_ids, item_ids, detected, causes, low_rated, found)


def close_gaps(codes: np.ndarray, ids: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Only the ids that `codes` use, and the codes as positions among those."""
    present = np.bincount(codes, minlength=len(ids)) > 0
    return (np.cumsum(present, dtype=np.int32) - 1)[codes], ids.filter(present)


def refuse_after_fork() -> None:
    """Polars' threads do not survive a fork, and a child that waits for them waits for ever."""
    if _polars_user.setdefault("process", os.getpid()) != os.getpid():
        raise InputError(
            "this process was forked after its parent had read a log, so it cannot read one; "
            "start it with multiprocessing's `spawn` method"
        )


def _read_files(
    location: str, options: LogOptions, codes: dict[str, pl.Series], dropped: Counter[str]
) -> tuple[pl.DataFrame, LogOptions]:
    wanted: Wanted = {
        "user": options.user,
        "item": options.item or _ITEM_COLUMNS.get(options.format),
    }
    if options.format != "pairs":
        wanted["time"] = options.time
    if options.min_rating is not None:
        wanted["rating"] = options.rating
    tables: list[pl.DataFrame] = []
    for path in find_files(location):
        try:
            with_kind = wanted if options.kind == "none" else wanted | {"kind": options.kind}
            opened = open_file(path, options.format, with_kind, options.encoding)
        except InputError:
            if options.kind:
                raise
            opened = open_file(path, options.format, wanted, options.encoding)
        batches = [_clean(batch, path, codes, options, dropped) for batch in opened.batches]
        if not batches:
            continue
        table = _with_times(pl.concat(batches, how="vertical_relaxed"), opened, path, options)
        if not tables:
            detected = _detected_options(options, opened)
        elif table.columns != tables[0].columns:
            raise InputError(f"only some files of {location} have times, see {path}; use --format")
        tables.append(table)
    if not any(map(len, tables)):
        raise InputError(_why_empty(location, +dropped))
    return pl.concat(tables), detected


def _check_complete(complete: int, incomplete: dict[str, int], most: float, location: str) -> None:
    rows = sum(incomplete.values())
    if rows > _FEW_ROWS and (share := rows / (rows + complete)) > most:
        enough = min(round(share + 0.1, 1), 1)
        raise InputError(
            f"{location}: {share:.1%} of the rows are incomplete ({_listed(incomplete)}) and the "
            f"limit is {100 * most:g}%; check the export, or add --max-incomplete {enough:g} if "
            "such rows are normal, as those of anonymous visitors are"
        )


def _without_stray_times(
    table: pl.DataFrame, options: LogOptions, dropped: Counter[str], location: str
) -> pl.DataFrame:
    """--since and --until each say where the log ends on their side, in place of the rule."""
    time = table["time"]
    start, end = real_period(table["user"].to_numpy(), time.to_numpy())
    sides = (
        (time < start, options.since, "before", "--since"),
        (time > end, options.until, "after", "--until"),
    )
    is_kept = pl.lit(True)
    for is_stray, given, side, flag in sides:
        if given is None and len(strays := time.filter(is_stray).sort()):
            dates = " to ".join(dict.fromkeys(map(format_date, (strays[0], strays[-1]))))
            warn(
                f"{location}: dropped {len(strays):,} rows dated {dates}, long {side} the rest of "
                f"the log; if their times are right, take them in with {flag}"
            )
            is_kept &= ~pl.lit(is_stray)
    return _filter(table, is_kept, "stray_time", dropped)


def _dropped_users(user_ids: pl.Series, options: LogOptions, location: str) -> pl.Series:
    known = user_ids.str.replace(WHOLE_FLOAT, "${1}")
    for stranger in [user for user in options.drop_user if plain(user) not in known]:
        warn(f"--drop-user {files.quoted(stranger)} is no user of {location}")
    dropped = list(map(plain, options.drop_user))
    if hashes := set(options.drop_user_hashes):
        dropped += [user for user in known if user_hash(user) in hashes]
    return known.is_in(dropped)


def _filter(table: pl.DataFrame, test: pl.Expr, cause: str, dropped: Counter[str]) -> pl.DataFrame:
    kept = table.filter(test)
    dropped[cause] += len(table) - len(kept)
    return kept


def _clean(
    batch: pl.DataFrame,
    path: str,
    codes: dict[str, pl.Series],
    options: LogOptions,
    dropped: Counter[str],
) -> pl.DataFrame:
    """Drop incomplete rows, and turn text into numbers now to save memory."""
    roles = [role for role in ("user", "item", "time", "rating") if role in batch]
    given = {role: pl.col(role) for role in roles}
    for role, value in given.items():
        if batch[role].dtype == pl.String:
            value = pl.when(value.str.strip_chars_start() != "").then(value)
        given[role] = value.cast(codes[role].dtype).to_physical() if role in codes else value
    if "kind" in batch:
        given["kind"] = pl.col("kind").fill_null("").cast(codes["kind"].dtype).to_physical()
    batch = batch.select("row", *(role for role in PARTNERS if role in batch), **given)
    for role in roles:
        if role != "rating" and batch[role].has_nulls():
            batch = _filter(batch, pl.col(role).is_not_null(), f"no_{role}", dropped)
    if options.min_rating is not None:
        if "rating" not in batch.columns:
            raise InputError(f"{path} has no ratings; leave out --min-rating")
        stars = pl.col("rating").str.strip_chars().str.replace(",", ".").cast(float, strict=False)
        unread = batch.drop_nulls("rating").remove(stars.is_finite())
        for row, text in unread.select("row", "rating").head(1).rows():
            problem = f"the rating {files.quoted(text)} is not a number; correct or empty it"
            raise files.fault(path, row, problem)
        batch = batch.with_columns(rating=stars >= options.min_rating)
    if "time" in batch and batch["time"].dtype == pl.String:
        whole = batch["time"].cast(pl.Int64, strict=False)
        if not whole.has_nulls() and "%" not in (options.date_format or ""):
            batch = batch.with_columns(whole)
    return batch


def _with_times(
    table: pl.DataFrame, opened: OpenFile, path: str, options: LogOptions
) -> pl.DataFrame:
    if "time" in table.columns:
        table = table.with_columns(
            time=read_times(table, opened.columns, path, options.date_format)
        )
    elif options.since is not None or options.until is not None:
        raise InputError(f"{path} has no times; leave out --since and --until")
    return table.drop("row", *PARTNERS, strict=False)


def _apply_filters(
    table: pl.DataFrame, options: LogOptions, dropped: Counter[str]
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """The rows that pass, and those that only their rating stops."""
    in_dates, low_rated = pl.lit(True), None
    if options.since is not None:
        in_dates &= pl.col("time") >= options.since
    if options.until is not None:
        in_dates &= pl.col("time") < options.until
    if options.min_rating is not None:
        low_rated = table.remove(pl.col("rating")).filter(in_dates).select("user", "item")
        table = _filter(table, pl.col("rating").is_not_null(), "no_rating", dropped)
        table = _filter(table, pl.col("rating"), "below_min_rating", dropped).drop("rating")
    return _filter(table, in_dates, "outside_dates", dropped), low_rated


def _detected_options(options: LogOptions, opened: OpenFile) -> LogOptions:
    return replace(
        options,
        format=opened.format,
        user=opened.columns.get("user"),
        item=opened.columns.get("item"),
        time=opened.columns.get("time"),
        rating=opened.columns.get("rating"),
        kind=opened.columns.get("kind"),
        ties=options.ties if "time" in opened.columns else "file",
        keep_repeats=options.keep_repeats or opened.format == "sequences",
    )


def _why_empty(location: str, dropped: dict[str, int]) -> str:
    if not dropped:
        return f"{location} holds no events; check the export"
    causes = _listed(dropped)
    return f"every row of {location} was dropped ({causes}); check the columns and the filters"


def _listed(dropped: dict[str, int]) -> str:
    return ", ".join(f"{rows:,} {cause.replace('_', ' ')}" for cause, rows in dropped.items())


def _renumber(
    codes: pl.Series, empty_column: pl.Series, as_spelled: bool
) -> tuple[np.ndarray, pl.Series]:
    """Number ids by length and then text, so that 9 precedes 10 and row order does not matter."""
    spellings = cast(pl.Categorical, empty_column.dtype).categories.to_series()
    ids = spellings if as_spelled else id_checks.plainly_spelled(spellings)
    known = ids.to_frame("id").with_row_index("code").drop_nulls()
    known = known.sort(pl.col("id").str.len_bytes(), "id")
    is_new = (known["id"] != known["id"].shift()).fill_null(True)
    numbers = np.zeros(len(ids), np.int32)
    numbers[known["code"].to_numpy()] = is_new.cum_sum().to_numpy() - 1
    return numbers[codes.to_numpy()], known["id"].filter(is_new)
