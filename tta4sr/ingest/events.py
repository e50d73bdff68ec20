"""Reads a log's files into one table of events with integer ids, and counts the dropped rows."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import polars as pl

from tta4sr.core.ids import plain
from tta4sr.core.kinds import is_opposite
from tta4sr.errors import InputError, warn
from tta4sr.ingest import id_checks
from tta4sr.ingest.columns import PARTNERS, Wanted
from tta4sr.ingest.dates import format_date
from tta4sr.ingest.files import fault, find_files, quoted
from tta4sr.ingest.kinds import MOST_KINDS, Kind, check_named, number_kinds
from tta4sr.ingest.options import LogOptions, user_hash
from tta4sr.ingest.readers import OpenFile, open_file
from tta4sr.ingest.stray_times import real_period
from tta4sr.ingest.times import read_times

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
    low_rated: pl.DataFrame | None = None  # the `user` and `item` of dislikes and low ratings
    kinds: tuple[Kind, ...] = ()  # the ignored ones too, though their rows are gone
    other_user: str | None = None  # a column that could also be the user, and was not taken

    @property
    def has_times(self) -> bool:
        return "time" in self.table.columns


@dataclass
class _Rows:
    location: str
    table: pl.DataFrame
    dropped: Counter[str] = field(default_factory=Counter)

    def drop(self, cause: str, test: pl.Expr | pl.Series) -> int:
        before, self.table = len(self.table), self.table.remove(test)
        self.dropped += {cause: before - len(self.table)}
        if self.table.is_empty():
            raise InputError(
                f"every row of {self.location} was dropped ({self.causes()}); "
                "check the columns and the filters"
            )
        return before - len(self.table)

    def causes(self) -> str:
        return ", ".join(f"{n:,} {cause.replace('_', ' ')}" for cause, n in self.dropped.items())


class _Coder:
    """Numbers a column's values as they come, since text takes much more memory."""

    def __init__(self) -> None:
        # Polars frees the categories that no column uses, so keep an empty column.
        self.column = pl.Series(dtype=pl.Categorical(pl.Categories.random()))

    def codes(self, values: pl.Expr) -> pl.Expr:
        return values.cast(self.column.dtype).to_physical()

    def spellings(self) -> pl.Series:
        return cast(pl.Categorical, self.column.dtype).categories.to_series()


def read_events(
    location: str, options: LogOptions, as_spelled: bool = False, may_lack_kinds: bool = False
) -> EventTable:
    """The rows that pass the filters, in file order. `as_spelled` keeps ids such as `7.0`."""
    refuse_after_fork()
    coders = {role: _Coder() for role in ("user", "item", "kind")}
    rows, first = _read_files(location, options, coders)
    names, spellings = first.columns.names, coders["kind"].spellings()
    rows.table, kinds = number_kinds(
        rows.table, spellings, names.get("kind", ""), options, location
    )
    if not may_lack_kinds:
        check_named(kinds, options, location)
    kinds_in_use = sum(kind.use != "ignored" for kind in kinds)  # they have the lowest numbers
    is_ignored = pl.col("kind") >= kinds_in_use if kinds else pl.lit(False)
    _drop_incomplete(rows, is_ignored, options.max_incomplete)
    users, user_ids = _renumber(rows.table["user"], coders["user"].spellings(), as_spelled)
    items, item_ids = _renumber(rows.table["item"], coders["item"].spellings(), as_spelled)
    rows.table = rows.table.with_columns(user=users, item=items)
    dislikes = [at for at in range(kinds_in_use, len(kinds)) if is_opposite(kinds[at].name)]
    disliked = [rows.table.filter(pl.col("kind").is_in(dislikes))] if dislikes else []
    rows.drop("ignored_kind", is_ignored)
    _drop_users(rows, user_ids, options)
    id_checks.check_ids(item_ids, "item", location)
    low_rated = _drop_by_time_and_rating(rows, options, disliked)
    id_checks.warn_of_heavy_users(rows.table["user"].to_numpy(), user_ids, location)
    detected = replace(
        options,
        format=first.format,
        user=names.get("user"),
        item=names.get("item"),
        time=names.get("time"),
        rating=names.get("rating"),
        kind=names.get("kind") if kinds else "none",
        ties=options.ties if "time" in names else "file",
        keep_repeats=options.keep_repeats or first.format == "sequences",
    )
    dropped, other_user = dict(rows.dropped), first.columns.other_user
    return EventTable(
        rows.table, user_ids, item_ids, detected, dropped, low_rated, kinds, other_user
    )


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


def open_log(path: str, options: LogOptions) -> OpenFile:
    # In Amazon's 2023 files, `asin` is one colour or size of the item.
    item = options.item or ("parent_asin" if options.format == "amazon2023" else None)
    wanted: Wanted = {"user": options.user, "item": item}
    wanted |= {"time": options.time} if options.format != "pairs" else {}
    wanted |= {"rating": options.rating} if options.min_rating is not None else {}
    wanted |= {"kind": options.kind} if options.kind != "none" else {}
    return open_file(path, options.format, wanted, options.encoding)


def _read_files(
    location: str, options: LogOptions, coders: dict[str, _Coder]
) -> tuple[_Rows, OpenFile]:
    """The rows of all files, with `is_event`, and the first file that has any."""
    tables: list[pl.DataFrame] = []
    for path in find_files(location):
        opened = open_log(path, options)
        if not (
            batches := [_coded(batch, path, coders, options) for batch in opened if len(batch)]
        ):
            continue
        table = pl.concat(batches, how="vertical_relaxed")
        if "time" in table:
            times = read_times(table, opened.columns.names, path, options.date_format)
            table = table.with_columns(time=times)
        if not tables:
            first = opened
        elif ("time" in table) != ("time" in tables[0]):
            raise InputError(f"only some files of {location} have times, see {path}; use --format")
        table = table.with_columns(is_event=pl.col("row") >= opened.first_event)
        tables.append(table.drop("row", *PARTNERS, strict=False))
    if not tables:
        raise InputError(f"{location} holds no events; check the export")
    return _Rows(location, pl.concat(tables, how="diagonal")), first


def _coded(
    batch: pl.DataFrame, path: str, coders: dict[str, _Coder], options: LogOptions
) -> pl.DataFrame:
    """Empty values become null, and text becomes numbers now, to save memory."""
    text = pl.col(pl.String)
    batch = batch.with_columns(pl.when(text.str.strip_chars_start() != "").then(text))
    if "kind" in batch and coders["kind"].spellings().count() > MOST_KINDS:
        batch = batch.with_columns(kind=pl.lit(None, pl.String))  # these are ids or free text
    batch = batch.with_columns(coders[role].codes(pl.col(role)) for role in coders if role in batch)
    if options.min_rating is not None:
        if "rating" not in batch:
            raise InputError(f"{path} has no ratings; leave out --min-rating")
        stars = pl.col("rating").str.strip_chars().str.replace(",", ".").cast(float, strict=False)
        unread = batch.drop_nulls(["user", "item", "rating"]).remove(stars.is_finite())
        for row, rating in unread.select("row", "rating").head(1).rows():
            raise fault(
                path, row, f"the rating {quoted(rating)} is not a number; correct or empty it"
            )
        batch = batch.with_columns(rating=stars >= options.min_rating)
    if "time" in batch and batch["time"].dtype == pl.String and "%" not in str(options.date_format):
        whole = batch["time"].cast(pl.Int64, strict=False)
        batch = batch.with_columns(whole) if whole.count() == batch["time"].count() else batch
    return batch


def _drop_incomplete(rows: _Rows, is_ignored: pl.Expr, most: float) -> None:
    """Too many of them are a broken export. Only rows that should be events count for that."""
    roles = [role for role in ("user", "item", "time") if role in rows.table]
    lacks = pl.any_horizontal(pl.col(roles).is_null()).filter(pl.col("is_event") & ~is_ignored)
    count, share = rows.table.select(count=lacks.sum(), share=lacks.mean()).row(0)
    rows.table = rows.table.drop("is_event")
    counts = {role: rows.drop(f"no_{role}", pl.col(role).is_null()) for role in roles}
    if count > _FEW_ROWS and share > most:
        raise InputError(
            f"{rows.location}: {share:.1%} of the rows are incomplete ({rows.causes()}) and the "
            f"limit is {100 * most:g}%; check the export, or add --max-incomplete "
            f"{min(round(share + 0.1, 1), 1):g} if such rows are normal, as anonymous visitors' are"
        )
    for role in filter(counts.get, roles):
        warn(f"{rows.location}: dropped {counts[role]:,} rows with no {role}")


def _drop_users(rows: _Rows, user_ids: pl.Series, options: LogOptions) -> None:
    known, location = id_checks.without_points(user_ids), rows.location
    for stranger in [user for user in options.drop_user if plain(user) not in known]:
        warn(f"--drop-user {quoted(stranger)} is no user of {location}")
    named = list(map(plain, options.drop_user))
    if hashes := set(options.drop_user_hashes):
        named += [user for user in known if user_hash(user) in hashes]
    is_named = known.is_in(named)
    is_nobody = known.str.to_lowercase().is_in(id_checks.PLACEHOLDERS) & ~is_named
    for cause, marks in ("dropped_user", is_named), ("placeholder_user", is_nobody):
        if marks.any():
            rows.drop(cause, marks.gather(rows.table["user"]))
    if count := rows.dropped["placeholder_user"]:
        nobodies = ", ".join(user_ids.filter(is_nobody))
        warn(f"{location}: dropped {count:,} rows whose user stands for no one: {nobodies}")
    id_checks.check_ids(user_ids.filter(~is_named & ~is_nobody), "user", location)


def _drop_by_time_and_rating(
    rows: _Rows, options: LogOptions, disliked: list[pl.DataFrame]
) -> pl.DataFrame | None:
    """Returns the rows within the dates that are `disliked`, or rated too low."""
    time, is_outside = pl.col("time"), pl.lit(False)
    if "time" in rows.table:
        start, end = real_period(rows.table["user"].to_numpy(), rows.table["time"].to_numpy())
        # --since and --until each say where the log ends on their side, in place of the rule.
        for is_stray, given, is_beyond, side, flag in (
            (time < start, options.since, time.lt, "before", "--since"),
            (time > end, options.until, time.ge, "after", "--until"),
        ):
            if given is not None:
                is_outside |= is_beyond(given)
            elif len(strays := rows.table.filter(is_stray)["time"].sort()):
                dates = " to ".join(dict.fromkeys(map(format_date, (strays[0], strays[-1]))))
                warn(
                    f"{rows.location}: dropped {rows.drop('stray_time', is_stray):,} rows dated "
                    f"{dates}, long {side} the rest of the log; if their times are right, take "
                    f"them in with {flag}"
                )
    elif options.since is not None or options.until is not None:
        raise InputError(f"{rows.location} has no times; leave out --since and --until")
    if options.min_rating is not None:
        disliked = [*disliked, rows.table.remove(pl.col("rating"))]
        if unrated := rows.drop("no_rating", pl.col("rating").is_null()):
            warn(f"{rows.location}: dropped {unrated:,} rows with no rating")
        rows.drop("below_min_rating", ~pl.col("rating"))
        rows.table = rows.table.drop("rating")
    rows.drop("outside_dates", is_outside)
    return pl.concat(disliked).remove(is_outside).select("user", "item") if disliked else None


def _renumber(
    codes: pl.Series, spellings: pl.Series, as_spelled: bool
) -> tuple[np.ndarray, pl.Series]:
    """Number ids by length and then text, so that 9 precedes 10 and row order does not matter."""
    ids = spellings if as_spelled else id_checks.plainly_spelled(spellings)
    known = ids.to_frame("id").with_row_index("code").drop_nulls()
    known = known.sort("id").sort(pl.col("id").str.len_bytes(), maintain_order=True)
    is_new = (known["id"] != known["id"].shift()).fill_null(True)
    numbers = np.zeros(len(ids), np.int32)
    numbers[known["code"].to_numpy()] = is_new.cum_sum().to_numpy() - 1
    return numbers[codes.to_numpy()], known["id"].filter(is_new)
