"""Turns a file's time column into nanoseconds since 1970 UTC. Nothing ambiguous is guessed."""

import re
from collections.abc import Callable
from itertools import product

import polars as pl

from tta4sr.errors import InputError, warn
from tta4sr.ingest.dates import LATEST, SECOND, UNITS, unit_of
from tta4sr.ingest.files import fault, quoted

# (the index of a value, what is wrong with it) -> the error that names its file and row
Blame = Callable[[int, str], InputError]

RECENT = (631_152_000, 4_102_444_800)  # 1990 to 2100, in seconds
_SERIAL_DAYS = (25_569, 73_051)  # 1970 to 2100, as spreadsheets count days
_THOUSANDS = r"[,.'\s]"  # what may separate groups of three digits
_CUT_SHORT = "seems cut short, unlike the others; correct or remove the row"
_AFTER_1900, _YEAR_9999 = -2_177_452_800, (253_370_764_800, 253_402_387_200)
_NO_YEAR = "(000[01]|1601|1753|1899|1900|9999)"
_PLACEHOLDER = (
    r"(?i)^(-?0+|-1)(\.0+)?$|^(null|none|nan|nat|n/?a|<na>|\\n|undefined|unknown|-)$"
    rf"|^({_NO_YEAR}\D\d\d?\D\d\d?|\d\d?\D\d\d?\D{_NO_YEAR})([ T]|$)"
    r"|^(1970.0?1.0?1|1969.12.31|0?1.0?1.1970|12.31.1969)([ T]|$)"
)
_DATE = r"^\d{8}$|\w+[-/. ]+\w+[-/., ]+\d+"
_WITHIN_DAY = r"\d\d?[:h]|\d{1,8}(\.\d+)?$"
_CLOCK = r"^([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d|[^:]|$)"
_COMPACT = 8, 10, 12, 14  # digits: 20240131, then with the hour, the minute and the second
_ISO = [f"%Y-%m-%d{t}%H:%M:%S%.f{zone}" for t in "T " for zone in ("", "%#z")] + ["%Y-%m-%d"]
_TIMES_OF_DAY = [""] + [
    f" {clock}{zone}"
    for clock in ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
    for zone in ("", "%#z")
]
# (regex, replacement): these reduce the many spellings of a date to those in `_patterns`.
_TIDYING = [
    (r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\.?,? | \(.*\)$", ""),
    (r"\s*(UTC|GMT)([+-])", "${2}"),
    (r"(UTC|GMT)\b", "+00"),
    (r"([+-])(\d(:\d\d)?)$", "${1}0${2}"),
    (r"(\d)(ST|ND|RD|TH)\b", "${1}"),
    (r"SEPT\b", "SEP"),
    (r"([A-Z])\.", "${1}"),
    (r"(\d)T(\d)", "${1} ${2}"),
    (r"(:\d\d),(\d)", "${1}.${2}"),
    (r"^(\w+)[-/.]\s?(\w+)[-/.]\s?(\d+)", "${1} ${2} ${3}"),
    (r"(,|\s|\bAT\b)+", " "),
    (r"^(\d{8}|\w+ \w+ \d+)[ _-](\d\d)(\d\d)(\d\d)(\D|$)", "${1} ${2}:${3}:${4}${5}"),
    (r"^(\d{8}|\w+ \w+ \d+)[ _-](\d\d)(\d\d)([^\d:]|$)", "${1} ${2}:${3}${4}"),
]


def _patterns(*days: str) -> list[str]:
    unambiguous = ("%Y %m %d", "%Y%m%d", "%d %B %Y", "%B %d %Y", "%Y %B %d", "%d %B %y")
    year_last = ["%B %d %H:%M:%S %z %Y", "%B %d %H:%M:%S %Y"]
    return [day + clock for day, clock in product((*unambiguous, *days), _TIMES_OF_DAY)] + year_last


_ORDERS = {
    "day-first": _patterns("%d %m %Y", "%d %m %y"),
    "month-first": _patterns("%m %d %Y", "%m %d %y"),
    "year-first": _patterns("%y %m %d"),
}


def read_times(
    table: pl.DataFrame, names: dict[str, str], path: str, date_format: str | None
) -> pl.Series:
    """Null where a row has no user, no item, or no time that is known. `table` has `row` and
    `time`, and may have the time's `day` or its `clock`. `names` are the file's own."""
    is_given = table["user"].is_not_null() & table["item"].is_not_null()
    is_given, dates = is_given & table["time"].is_not_null(), table["time"]
    if "day" in table and not dates.dtype.is_temporal() and re.match(_WITHIN_DAY, str(dates.max())):
        dates = table["day"]
    is_known = is_given & ~_are_placeholders(dates).fill_null(False)
    times = _from_columns(table.filter(is_known), names, path, date_format)
    if not (times >= RECENT[0] * SECOND).any() and (is_known != is_given).any():
        is_known = is_given  # in a counter, 0 is a time like any other
        times = _from_columns(table.filter(is_known), names, path, date_format)
    if len(times) == len(table):
        return times
    return times.clear(len(table)).scatter(is_known.arg_true(), times)


def _are_placeholders(values: pl.Series) -> pl.Series:
    """What programs write for an unknown time: zero, or the first or last date that they have."""
    if values.dtype == pl.String:
        return values.str.contains(_PLACEHOLDER)
    seconds = values.dt.epoch("s") if values.dtype.is_temporal() else values
    return seconds.is_between(-1, 0) | (seconds < _AFTER_1900) | seconds.is_between(*_YEAR_9999)


def _from_columns(
    table: pl.DataFrame, names: dict[str, str], path: str, date_format: str | None
) -> pl.Series:
    day, clock = ("day", "time") if "day" in table else ("time", "clock")
    if clock not in table or table.is_empty():
        return _parse(table["time"], table["row"], path, date_format)
    if day == "time" and table[day].dtype.is_temporal():  # Polars cannot spell a date out of range
        _parse(table[day], table["row"], path, None)
    day_name, clock_name = quoted(names[day]), quoted(names[clock])
    is_count = date_format in (*UNITS, "excel")
    joined = None if is_count else _joined(table[day], table[clock], names[clock], date_format)
    are_paired = _stem(names["day" if day == "day" else clock]) in ("", _stem(names["time"]))
    if joined is not None and (are_paired or day == "day"):
        if not are_paired:
            warn(f"{path}: {clock_name} was read as the time of day on {day_name}")
        return _parse(
            joined, table["row"], path, None if _is_for_dates(date_format) else date_format
        )
    if joined is not None:  # such as `delivery_time` beside `order_date`
        warn(f"{path}: {clock_name} is unused; if it has the time of day, give it as --time")
    times = _parse(table["time"], table["row"], path, date_format)
    if day == "time" or not _are_dates(table[day]) or (times >= RECENT[0] * SECOND).any():
        return times
    # The time is a counter. It may run through the log, or start anew for each user.
    dated = table.with_columns(time=times).drop_nulls("day")
    days = _parse(dated["day"], dated["row"], path, None if is_count else date_format)
    dated, falls = dated.with_columns(day=days), pl.col("day").diff() < 0
    if not dated.sort("time", "day").select(falls.any()).item():
        return times
    if len(dated) < len(table) or dated.sort("time", "day").select(falls.over("user").any()).item():
        if is_count:
            return times
        raise InputError(
            f"{path}: {clock_name} is not in the order of {day_name}, nor a time of day such as "
            "9:30 or 0930; join the two, or add --date-format s if it is right"
        )
    warn(f"{path}: {clock_name} starts anew for each user, so it was added to {day_name}")
    while (times >= 86_400 * SECOND).any() and not is_count:  # its unit is finer than seconds
        times //= 1000
    return days + times


def _joined(
    days: pl.Series, clocks: pl.Series, clock_name: str, date_format: str | None
) -> pl.Series | None:
    """None unless the one holds dates without a time, and the other times of day."""
    if clocks.dtype.is_temporal() or (clocks.dtype.is_integer() and (clocks >= 10**6).any()):
        return None
    dates = days.cast(pl.String).str.replace(r"[ T]00:00(:00(\.0+)?)?$", "")
    if _is_for_dates(date_format):
        dates = _parse_pattern(dates, str(date_format)).cast(pl.Datetime("ns")).dt.strftime("%F")
    text = clocks.cast(pl.String).str.strip_chars().str.strip_suffix(".0")
    if not _are_dates(dates) or dates.str.contains(":").any() or text.is_null().all():
        return None
    if "%" in (date_format or "") and not _is_for_dates(date_format):
        return dates + " " + text if re.search("%[deFD]", str(date_format)) else None
    checked = text.drop_nulls().head(1)
    if text.str.contains(r"^\d{1,6}$").all():  # a number has lost its leading zeros
        is_hour = clock_name.lower().endswith("hour")
        digits = 6 if (text.str.len_chars() > 4).any() else 2 if is_hour else 4
        text = text.str.zfill(digits).str.pad_end(6, "0")
        checked = text = text.str.replace(r"(..)(..)(..)", "${1}:${2}:${3}")
    is_clock = checked.str.contains(_CLOCK).all()
    return dates.fill_null("") + (" " + text).fill_null("") if is_clock else None


def _is_for_dates(date_format: str | None) -> bool:
    """Whether it is a pattern without a time of day."""
    return "%" in (date_format or "") and not re.search("%[HIRTs]", str(date_format))


def _are_dates(days: pl.Series) -> bool:
    return bool(days.head(100).cast(pl.String).str.contains(_DATE).any())


def _stem(name: str) -> str:
    """`order` for both `order_date` and `Order Time`."""
    return re.sub(r"date|time(stamp)?|of|day|^dt$|hour|hhmm(ss)?|[\W_]", "", name.lower())


def _parse(values: pl.Series, rows: pl.Series, path: str, date_format: str | None) -> pl.Series:
    """`values` has no nulls. `rows` has each value's row number in the file, for messages."""

    def blame(index: int, problem: str) -> InputError:
        value = values[index : index + 1].to_numpy()[0]  # Python's own dates end with the year 9999
        return fault(path, rows[index], f"the time {quoted(value)} {problem}")

    if values.is_empty():
        return values.cast(pl.Int64)
    if values.dtype.is_temporal():
        if values.dtype == pl.Date:
            values = values.cast(pl.Datetime("ms"))
        return _from_counts(values.to_physical(), getattr(values.dtype, "time_unit"), blame)  # noqa: B009
    if date_format and "%" in date_format:
        problem = f"does not match --date-format {date_format}; correct the row or the format"
        return _refuse_nulls(_parse_pattern(values.cast(pl.String), date_format), problem, blame)
    numbers = _as_numbers(values)
    if date_format in (*UNITS, "excel") or numbers.null_count() < len(numbers) / 2:
        _refuse_nulls(numbers, "is not a number; correct or remove the row", blame)
        return _from_numbers(numbers, date_format, blame)
    return _from_text(values, date_format, blame)


def _refuse_nulls(times: pl.Series, problem: str, blame: Blame) -> pl.Series:
    if times.has_nulls():
        raise blame(times.is_null().arg_true()[0], problem)
    return times


def _as_numbers(values: pl.Series) -> pl.Series:
    """Decimals, because a float cannot hold a time to the nanosecond."""
    if values.dtype != pl.String:
        return values
    if values.head(1).str.contains(rf"^\d{{1,3}}({_THOUSANDS}\d{{3}}){{2,}}$").any():
        values = values.str.replace_all(_THOUSANDS + r"(\d{3})\b", "${1}")
    return values.str.replace(",", ".", literal=True).cast(pl.Decimal(38, 9), strict=False)


def _from_numbers(numbers: pl.Series, date_format: str | None, blame: Blame) -> pl.Series:
    if date_format in UNITS:
        return _from_counts(numbers, date_format, blame)
    sizes = numbers.cast(pl.Float64)
    if date_format == "excel":  # spreadsheets keep times to the millisecond
        return _from_counts(((sizes - _SERIAL_DAYS[0]) * 86_400_000).round(), "ms", blame)
    if sizes.is_between(*_SERIAL_DAYS).all():
        remedy = "add --date-format excel if it is, or --date-format s"
        raise blame(0, f"may be a spreadsheet's count of days; {remedy}")
    typical = sizes.to_frame().select(pl.first().quantile(0.5)).item()
    digits = f"{typical:.0f}"
    if len(digits) in _COMPACT and digits.startswith(("19", "20")):
        padded = sizes.cast(pl.Int64, strict=False).cast(pl.String) + "0" * (14 - len(digits))
        dates = _parse_pattern(padded.set(padded.str.len_chars() != 14, None), "%Y%m%d%H%M%S")
        if dates.null_count() < len(dates) / 10:
            return _refuse_nulls(dates, "is not a date as the others are; correct the row", blame)

    def is_recent(unit: str) -> pl.Series:
        return (sizes * (UNITS[unit] / SECOND)).is_between(*RECENT)

    unit = unit_of(typical)
    if not RECENT[0] <= typical * UNITS[unit] / SECOND <= RECENT[1]:  # a counter, not a date
        return _from_counts(numbers, unit_of(sizes.abs().top_k(1).item()), blame)
    for other in UNITS:
        if other != unit and (strays := is_recent(other).arg_true()).len():
            raise blame(strays[0], f"is in {other} and most are in {unit}; export them in one unit")
    # A number that lost its last digits lands in the 1970s, far from all the others.
    seconds = sizes * (UNITS[unit] / SECOND)
    early = seconds.is_between(0, RECENT[0], "none")
    if early.any() and (seconds.filter(early) < RECENT[0] / 2).all():
        raise blame(
            early.arg_true()[0], f"{_CUT_SHORT}, or add --date-format {unit} if it is right"
        )
    return _from_counts(numbers, unit, blame)


def _from_counts(numbers: pl.Series, unit: str, blame: Blame) -> pl.Series:
    beyond = (numbers.cast(pl.Float64).abs() >= LATEST / UNITS[unit]).arg_true()
    if len(beyond):
        raise blame(beyond[0], "is not between 1678 and 2261; correct or remove the row")
    if numbers.dtype == pl.Decimal:  # stored as a whole number of billionths
        return (numbers.to_physical() // (SECOND // UNITS[unit])).cast(pl.Int64)
    return numbers.cast(pl.Int64) * UNITS[unit]


def _from_text(values: pl.Series, date_format: str | None, blame: Blame) -> pl.Series:
    lengths = values.str.len_chars()
    if len(values) > 10 and (lengths[:-1] > lengths[-1]).all() and _is_cut(*values[-2:]):
        raise blame(len(values) - 1, f"{_CUT_SHORT}, and check that the file is whole")
    times = _with_patterns(values, _ISO)
    rest = times.is_null().arg_true()
    if rest.is_empty():
        return times
    distinct = values.gather(rest).unique(maintain_order=True)
    tidy = distinct.str.to_uppercase().str.strip_chars()
    for pattern, replacement in _TIDYING:
        tidy = tidy.str.replace_all(pattern, replacement)

    def first_row(distinct_values: pl.Series) -> int:
        return (values == distinct.filter(distinct_values)[0]).arg_true()[0]

    orders = [date_format] if date_format else list(_ORDERS)
    readings = {order: _with_patterns(tidy, _ORDERS[order]) for order in orders}
    whole = {order: reading for order, reading in readings.items() if not reading.has_nulls()}
    if not whole:
        best = min(readings.values(), key=pl.Series.null_count)
        raise blame(
            first_row(best.is_null()),
            "cannot be read; correct or remove the row, "
            "or give the spelling with --date-format, such as '%d.%m.%Y %H:%M'",
        )
    reading, *others = whole.values()
    for other in others:
        if (differs := other != reading).any():
            flags = " or ".join(f"--date-format {order}" for order in whole)
            raise blame(first_row(differs), f"is ambiguous; add {flags}")
    return times.scatter(rest, values.gather(rest).replace_strict(distinct, reading))


def _is_cut(whole: str, last: str) -> bool:
    """Whether `last` is spelled like the start of `whole`, and stops before the seconds' end."""
    whole, last = (re.sub(r"\d", "0", time) for time in (whole, last))
    return whole.startswith(last) and ":00:00" not in last


def _with_patterns(text: pl.Series, patterns: list[str]) -> pl.Series:
    """Parse with a pattern that fits the first unparsed value, and repeat until none fits."""
    times = pl.Series(dtype=pl.Int64).extend_constant(None, len(text))
    while len(unread := times.is_null().arg_true()):
        first = text.slice(unread[0], 1)
        fitting = (pattern for pattern in patterns if _parse_pattern(first, pattern).count())
        if not (pattern := next(fitting, None)):
            break
        times.scatter(unread, _parse_pattern(text.gather(unread), pattern))
        patterns = [other for other in patterns if other != pattern]
    return times


def _parse_pattern(text: pl.Series, pattern: str) -> pl.Series:
    """Null where it does not match. Parsing straight to nanoseconds wraps round after 2262."""
    try:
        micro = text.str.to_datetime(pattern, time_unit="us", strict=False).to_physical()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--date-format {pattern}: {str(error).splitlines()[0]}") from error
    times = micro * 1000
    if text.str.contains(r"\.\d{7}").any():
        times = text.str.to_datetime(pattern, time_unit="ns", strict=False).to_physical()
    return pl.select(pl.when(micro.abs() < LATEST // 1000).then(times)).to_series()
