"""Reads a log's files into one table of events with integer ids, and counts the dropped rows."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from tta4sr.errors import InputError
from tta4sr.ingest import files
from tta4sr.ingest.columns import Wanted
from tta4sr.ingest.options import LogOptions
from tta4sr.ingest.readers import OpenFile, open_file
from tta4sr.ingest.times import parse_times

_ITEM_COLUMNS = {"amazon2023": "parent_asin"}  # its `asin` is one colour or size of the item


@dataclass(frozen=True)
class EventTable:
    """`table` has `user` and `item`, which index the ids, and `time` if the log has times."""

    table: pl.DataFrame
    user_ids: pl.Series
    item_ids: pl.Series
    options: LogOptions  # with the format and the column names that were detected
    dropped: dict[str, int]  # cause -> number of rows

    @property
    def has_times(self) -> bool:
        return "time" in self.table.columns


def read_events(location: str, options: LogOptions) -> EventTable:
    """The rows that pass the filters, in file order."""
    wanted: Wanted = {
        "user": options.user,
        "item": options.item or _ITEM_COLUMNS.get(options.format),
    }
    if options.format != "pairs":
        wanted["time"] = options.time
    if options.min_rating is not None:
        wanted["rating"] = options.rating
    # Ids are coded as categories. Polars frees those that no column uses, so keep an empty column.
    ids = {
        role: pl.Series(dtype=pl.Categorical(pl.Categories.random())) for role in ("user", "item")
    }
    dropped: Counter[str] = Counter()
    tables: list[pl.DataFrame] = []
    for path in files.find_files(location):
        opened = open_file(path, options.format, wanted)
        batches = [_clean(batch, path, ids, options, dropped) for batch in opened.batches]
        if not batches:
            continue
        table = _with_times(pl.concat(batches, how="vertical_relaxed"), path, options, dropped)
        if not tables:
            detected = _detected_options(options, opened)
        elif table.columns != tables[0].columns:
            raise InputError(f"only some files of {location} have times, see {path}; use --format")
        tables.append(table)
    causes = {cause: rows for cause, rows in dropped.items() if rows}
    if not any(map(len, tables)):
        raise InputError(_why_empty(location, causes))
    for cause, rows in causes.items():
        if cause.startswith("no_"):
            logging.getLogger(__name__).warning(
                f"warning: {location}: dropped {rows:,} rows with {cause.replace('_', ' ')}"
            )
    table = pl.concat(tables)
    users, user_ids = _renumber(table["user"], ids["user"])
    items, item_ids = _renumber(table["item"], ids["item"])
    return EventTable(
        table.with_columns(user=users, item=items), user_ids, item_ids, detected, causes
    )


def _filter(table: pl.DataFrame, test: pl.Expr, cause: str, dropped: Counter[str]) -> pl.DataFrame:
    kept = table.filter(test)
    dropped[cause] += len(table) - len(kept)
    return kept


def _clean(
    batch: pl.DataFrame,
    path: str,
    ids: dict[str, pl.Series],
    options: LogOptions,
    dropped: Counter[str],
) -> pl.DataFrame:
    """Drop incomplete and low-rated rows, and turn text into numbers now to save memory."""
    given = {name: pl.col(name) for name in ("user", "item", "time", "rating") if name in batch}
    for role, value in given.items():
        if batch[role].dtype == pl.String:
            value = pl.when(value.str.strip_chars_start() != "").then(value)
        given[role] = value.cast(ids[role].dtype).to_physical() if role in ids else value
    batch = batch.with_columns(**given)
    for role in given:
        if batch[role].has_nulls():
            batch = _filter(batch, pl.col(role).is_not_null(), f"no_{role}", dropped)
    if options.min_rating is not None:
        if "rating" not in batch.columns:
            raise InputError(f"{path} has no ratings; leave out --min-rating")
        stars = pl.col("rating").str.strip_chars().str.replace(",", ".").cast(float, strict=False)
        for row, text in batch.remove(stars.is_finite()).select("row", "rating").head(1).rows():
            problem = f"the rating {files.quoted(text)} is not a number; correct or empty it"
            raise files.fault(path, row, problem)
        batch = _filter(batch, stars >= options.min_rating, "below_min_rating", dropped)
    if "time" in batch.columns and batch["time"].dtype == pl.String:
        time = pl.col("time")
        if "day" in batch.columns:
            joined = pl.concat_str("day", time, separator=" ", ignore_nulls=True)
            time = pl.when(time.str.contains(r"^\d\d?:")).then(joined).otherwise(time)
        batch = batch.with_columns(time=time)
        whole = batch["time"].cast(pl.Int64, strict=False)
        if not whole.has_nulls() and "%" not in (options.date_format or ""):
            batch = batch.with_columns(whole)
    return batch.drop("rating", "day", strict=False)


def _with_times(
    table: pl.DataFrame, path: str, options: LogOptions, dropped: Counter[str]
) -> pl.DataFrame:
    if "time" in table.columns:
        times = parse_times(table["time"], table["row"], path, options.date_format)
        table = table.with_columns(time=times)
    elif options.since is not None or options.until is not None:
        raise InputError(f"{path} has no times; leave out --since and --until")
    if options.since is not None:
        table = _filter(table, pl.col("time") >= options.since, "outside_dates", dropped)
    if options.until is not None:
        table = _filter(table, pl.col("time") < options.until, "outside_dates", dropped)
    return table.drop("row")


def _detected_options(options: LogOptions, opened: OpenFile) -> LogOptions:
    return replace(
        options,
        format=opened.format,
        user=opened.columns.get("user"),
        item=opened.columns.get("item"),
        time=opened.columns.get("time"),
        rating=opened.columns.get("rating"),
        ties=options.ties if "time" in opened.columns else "file",
        keep_repeats=options.keep_repeats or opened.format == "sequences",
    )


def _why_empty(location: str, dropped: dict[str, int]) -> str:
    if not dropped:
        return f"{location} holds no events; check the export"
    causes = ", ".join(f"{rows:,} {cause.replace('_', ' ')}" for cause, rows in dropped.items())
    return f"every row of {location} was dropped ({causes}); check the columns and the filters"


def _renumber(codes: pl.Series, empty_column: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Number ids by length and then text, so that 9 precedes 10 and row order does not matter."""
    categories = cast(pl.Categorical, empty_column.dtype).categories
    ids = categories.to_series().to_frame("id").with_row_index("code")
    known = ids.drop_nulls().sort(pl.col("id").str.len_bytes(), "id")
    numbers = np.zeros(len(ids), np.int32)
    numbers[known["code"].to_numpy()] = np.arange(len(known))
    return numbers[codes.to_numpy()], known["id"]
