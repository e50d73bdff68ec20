"""Reads times that a log keeps in two columns, a date and a time of day."""

import re

import polars as pl

from tta4sr.errors import InputError, warn
from tta4sr.ingest.dates import SECOND, UNITS
from tta4sr.ingest.files import quoted
from tta4sr.ingest.times import RECENT, parse_pattern, parse_times

_DATE = r"^\d{8}$|\w+[-/. ]+\w+[-/., ]+\d+"
_CLOCK = r"^([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d|[^:]|$)"


def read_times(
    table: pl.DataFrame, names: dict[str, str], path: str, date_format: str | None
) -> pl.Series:
    """`table` has `time`, and may have its `day` or its `clock`. `names` are the file's own."""
    day, clock = ("day", "time") if "day" in table else ("time", "clock")
    if day not in table or clock not in table or date_format in (*UNITS, "excel"):
        return parse_times(table["time"], table["row"], path, date_format)
    if day == "time" and table[day].dtype.is_temporal():  # Polars cannot spell a date out of range
        parse_times(table[day], table["row"], path, None)
    joined = _joined(table[day], table[clock], names[clock], date_format)
    day_name, clock_name = quoted(names[day]), quoted(names[clock])
    partner = day if day == "day" else clock
    if joined is not None and _stem(names[partner]) not in ("", _stem(names["time"])):
        if partner == "day":
            warn(f"{path}: {clock_name} was read as the time of day on {day_name}")
        else:  # such as `delivery_time` beside `order_date`
            warn(f"{path}: {clock_name} is unused; if it has the time of day, give it as --time")
            joined = None
    if joined is not None:
        spelling = None if _is_for_dates(date_format) else date_format
        return parse_times(joined, table["row"], path, spelling)
    times = parse_times(table["time"], table["row"], path, date_format)
    is_counter = day == "day" and _are_dates(table[day]) and (times < RECENT[0] * SECOND).all()
    if is_counter and _goes_back(table.with_columns(time=times), path, date_format):
        raise InputError(
            f"{path}: {clock_name} is not in the order of {day_name}, nor a time of day such as "
            "9:30 or 0930; join the two, or add --date-format s if it is right"
        )
    return times


def _joined(
    days: pl.Series, clocks: pl.Series, clock_name: str, date_format: str | None
) -> pl.Series | None:
    """None unless the one holds dates without a time, and the other times of day."""
    if clocks.dtype.is_temporal() or (clocks.dtype.is_integer() and (clocks >= 10**6).any()):
        return None
    dates = days.cast(pl.String).str.replace(r"[ T]00:00(:00(\.0+)?)?$", "")
    if _is_for_dates(date_format):
        dates = parse_pattern(dates, str(date_format)).cast(pl.Datetime("ns")).dt.strftime("%F")
    if not _are_dates(dates) or dates.str.contains(":").any():
        return None
    text = clocks.cast(pl.String).str.strip_chars().str.strip_suffix(".0").replace("", None)
    if text.is_null().all():
        return None
    if "%" in (date_format or "") and not _is_for_dates(date_format):
        return dates + " " + text if re.search("%[deFD]", str(date_format)) else None
    if text.str.contains(r"^\d{1,6}$").all():  # a number has lost its leading zeros
        is_hour = clock_name.lower().endswith("hour")
        digits = 6 if (text.str.len_chars() > 4).any() else 2 if is_hour else 4
        text = text.str.zfill(digits).str.pad_end(6, "0")
        text = text.str.replace(r"(..)(..)(..)", "${1}:${2}:${3}")
        if not text.str.contains(_CLOCK).all():
            return None
    elif not text.drop_nulls().head(1).str.contains(_CLOCK).all():
        return None
    return dates.fill_null("") + (" " + text).fill_null("")


def _is_for_dates(date_format: str | None) -> bool:
    """Whether it is a pattern without a time of day."""
    return "%" in (date_format or "") and not re.search("%[HIRTs]", str(date_format))


def _are_dates(days: pl.Series) -> bool:
    return bool(days.head(100).cast(pl.String).str.contains(_DATE).any())


def _stem(name: str) -> str:
    """`order` for both `order_date` and `Order Time`."""
    return re.sub(r"date|time(stamp)?|of|day|^dt$|hour|hhmm(ss)?|[\W_]", "", name.lower())


def _goes_back(table: pl.DataFrame, path: str, date_format: str | None) -> bool:
    """Whether a user's `day` falls while their `time` rises."""
    dated = table.filter(pl.col("day").cast(pl.String) != "")
    dated = dated.with_columns(day=parse_times(dated["day"], dated["row"], path, date_format))
    is_earlier = (pl.col("day").diff() < 0) & (pl.col("user") == pl.col("user").shift())
    return dated.sort("user", "time", "day").select(is_earlier.any()).item()
