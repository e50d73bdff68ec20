"""Turns a file's time column into nanoseconds since 1970 UTC. Nothing ambiguous is guessed."""

import re

import polars as pl

from tta4sr.errors import InputError, warn
from tta4sr.ingest.dates import LATEST, RECENT, SECOND, UNITS, unit_of
from tta4sr.ingest.files import fault, quoted

_SERIAL_DAYS = (25_569, 73_051)  # 1970 to 2100, as spreadsheets count days
_AFTER_1900, _YEAR_9999 = -2_177_452_800, (253_370_764_800, 253_402_387_200)
_NO_YEAR = "(000[01]|1601|1753|1899|1900|9999)"
_PLACEHOLDER = (
    r"(?i)^(-?0+|-1)(\.0+)?$|^(null|none|nan|nat|n/?a|<na>|\\n|undefined|unknown|-)$"
    rf"|^({_NO_YEAR}\D\d\d?\D\d\d?|\d\d?\D\d\d?\D{_NO_YEAR})([ T]|$)"
    r"|^(1970.0?1.0?1|1969.12.31|0?1.0?1.1970|12.31.1969)([ T]|$)"
)
_CUT_SHORT = "seems cut short, unlike the others; correct or remove the row"
_DATE = r"^\d{8}$|\w+[-/. ]+\w+[-/., ]+\d+"
_WITHIN_DAY = r"\d\d?[:h]|\d{1,8}(\.\d+)?$"  # a time of day, or an offset
_CLOCK = (
    r"[ ,](?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:[.,]\d+)?))? *"
    r"(?:(?<half>[AP])\.?M\.?)? *(?:Z|UTC|GMT)?(?:(?<zone>[+-][01]?\d):?(?<minutes>[0-5]\d)?)?( |$)"
)
_ISO = [f"%Y-%m-%d{t}%H:%M:%S%.f{zone}" for t in "T " for zone in ("", "%#z")] + ["%Y-%m-%d"]
# (regex, replacement): these leave a date, and a time of day as `_CLOCK` spells it.
_TIDYING = [
    (r"^(MON|TUE|WED|THU|FRI|SAT|SUN)\w*\W*|\(.*\)$|\bAT\b", ""),
    (r"(\d)(ST|ND|RD|TH)\b|(SEP)T\b", "${1}${3}"),
    (r"\s+|(\d)[T_](\d)", "${1} ${2}"),
    (r"^(\d{8}|\w+\W+\w+\W+\d+)[ -](\d\d)(\d\d)(\d\d)?(\D|$)", "${1} ${2}:${3}:${4}${5}"),
    (r":([^\d:]|$)", "${1}"),  # what the last leaves of a time without seconds
    (r"^(\w+)[-/.] ?(\w+)[-/.] ?(\d+)\.?", "${1} ${2} ${3}"),
]
# The spellings of a date, once its time of day and its punctuation are gone.
_DATES = "%Y %m %d", "%Y%m%d", "%d %B %Y", "%B %d %Y", "%Y %B %d", "%d %B %y"
_ORDERS = {
    "day-first": ("%d %m %Y", "%d %m %y"),
    "month-first": ("%m %d %Y", "%m %d %y"),
    "year-first": ("%y %m %d",),
}


class _BadTime(Exception):
    """Holds a value's position, and what is wrong with it."""


def read_times(
    table: pl.DataFrame, names: dict[str, str], path: str, date_format: str | None
) -> pl.Series:
    """Null where a row has no user, no item, or no time that is known. `table` has `row` and
    `time`, and may have the time's `day` or its `clock`. `names` are the file's own."""
    dates = table["time"]
    is_given = table["user"].is_not_null() & table["item"].is_not_null() & dates.is_not_null()
    is_clock = not dates.dtype.is_temporal() and re.match(_WITHIN_DAY, str(dates.max()))
    if "day" in table and is_clock:
        dates = table["day"]
    is_known = is_given & ~_are_placeholders(dates).fill_null(False)
    times = _from_columns(table.filter(is_known), names, path, date_format)
    if len(times) < is_given.sum() and not (times >= RECENT[0] * SECOND).any():
        is_known = is_given  # this is a counter, in which 0 is a time like any other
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
    """`time` alone, or together with its partner where the values show that they belong so."""

    def parse(values: pl.Series, spelling: str | None) -> pl.Series:
        try:
            return _parse(values, spelling)
        except _BadTime as error:
            at, problem = error.args  # through NumPy, since Python's dates end with the year 9999
            value = quoted(values[at : at + 1].to_numpy()[0])
            raise fault(path, table["row"][at], f"the time {value} {problem}") from None

    day, clock = ("day", "time") if "day" in table else ("time", "clock")
    if clock not in table or table.is_empty():
        return parse(table["time"], date_format)
    if day == "time" and table[day].dtype.is_temporal():
        parse(table[day], None)  # Polars cannot spell a date that is out of range
    day_name, clock_name = quoted(names[day]), quoted(names[clock])
    is_count = date_format in (*UNITS, "excel")
    joined = None if is_count else _joined(table[day], table[clock], names[clock], date_format)
    are_paired = _stem(names["day" if day == "day" else clock]) in ("", _stem(names["time"]))
    if joined is not None and (are_paired or day == "day"):
        if not are_paired:
            warn(f"{path}: {clock_name} was read as the time of day on {day_name}")
        return parse(joined, None if _is_for_dates(date_format) else date_format)
    if joined is not None:  # such as `delivery_time` beside `order_date`
        warn(f"{path}: {clock_name} is unused; if it has the time of day, give it as --time")
    times = parse(table["time"], date_format)
    if day == "time" or not _are_dates(table[day]) or (times >= RECENT[0] * SECOND).any():
        return times
    # The time is a counter. It may run through the log, or start anew for each user.
    table = table.with_columns(time=times).drop_nulls("day")
    days = parse(table["day"], None if is_count else date_format)
    by_time, falls = table.with_columns(day=days).sort("time", "day"), pl.col("day").diff() < 0
    is_offset = len(days) == len(times) and not by_time.select(falls.over("user").any()).item()
    if not by_time.select(falls.any()).item() or (is_count and not is_offset):
        return times
    if not is_offset:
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
        dates = _by_pattern(dates, str(date_format)).cast(pl.Datetime("ns")).dt.strftime("%F")
    text = clocks.cast(pl.String).str.strip_chars().str.strip_suffix(".0")
    if not _are_dates(dates) or dates.str.contains(":").any() or text.is_null().all():
        return None
    if "%" in str(date_format) and not _is_for_dates(date_format):
        return dates + " " + text if re.search("%[deFD]", str(date_format)) else None
    checked = text.drop_nulls().head(1)
    if text.str.contains(r"^\d{1,6}$").all():  # a number has lost its leading zeros
        is_hour = clock_name.lower().endswith("hour")
        digits = 6 if (text.str.len_chars() > 4).any() else 2 if is_hour else 4
        text = text.str.zfill(digits).str.pad_end(6, "0")
        checked = text = text.str.replace(r"(..)(..)(..)", "${1}:${2}:${3}")
    is_clock = checked.str.contains(r"^([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d|[^:]|$)").all()
    return dates.fill_null("") + (" " + text).fill_null("") if is_clock else None


def _is_for_dates(date_format: str | None) -> bool:
    """Whether it is a pattern without a time of day."""
    return "%" in str(date_format) and not re.search("%[HIRTs]", str(date_format))


def _are_dates(days: pl.Series) -> bool:
    return bool(days.head(100).cast(pl.String).str.contains(_DATE).any())


def _stem(name: str) -> str:
    """`order` for both `order_date` and `Order Time`."""
    return re.sub(r"date|time(stamp)?|of|day|^dt$|hour|hhmm(ss)?|[\W_]", "", name.lower())


def _refuse(is_bad: pl.Series, problem: str) -> None:
    if is_bad.any():
        raise _BadTime(is_bad.arg_true()[0], problem)


def _parse(values: pl.Series, date_format: str | None) -> pl.Series:
    if values.is_empty():
        return values.cast(pl.Int64)
    if values.dtype.is_temporal():
        values = values.cast(pl.Datetime("ms")) if values.dtype == pl.Date else values
        return _from_counts(values.to_physical(), getattr(values.dtype, "time_unit"))  # noqa: B009
    if date_format and "%" in date_format:
        times = _by_pattern(values.cast(pl.String), date_format)
        _refuse(times.is_null(), f"does not match --date-format {date_format}; correct either")
        return times
    if values.dtype == pl.String and values.str.contains("[\uff10-\uff19]").any():
        values = values.str.normalize("NFKC")  # full-width digits, as East Asian keyboards type
    numbers = values
    if values.dtype == pl.String:  # to decimals, since a float cannot hold the nanoseconds
        if re.fullmatch(r"\d{1,3}([,.'\s]\d{3}){2,}", values[0]):
            numbers = values.str.replace_all(r"[,.'\s](\d{3})\b", "${1}")
        numbers = numbers.str.replace(",", ".", literal=True).cast(pl.Decimal(38, 9), strict=False)
    if date_format in (*UNITS, "excel") or numbers.null_count() < len(numbers) / 2:
        _refuse(numbers.is_null(), "is not a number; correct or remove the row")
        return _from_numbers(numbers, date_format)
    return _from_text(values, date_format)


def _from_numbers(numbers: pl.Series, date_format: str | None) -> pl.Series:
    if date_format in UNITS:
        return _from_counts(numbers, date_format)
    sizes = numbers.cast(pl.Float64)
    if date_format == "excel":  # spreadsheets keep times to the millisecond
        return _from_counts(((sizes - _SERIAL_DAYS[0]) * 86_400_000).round(), "ms")
    if sizes.is_between(*_SERIAL_DAYS).all():
        remedy = "add --date-format excel if it is, or --date-format s"
        raise _BadTime(0, f"may be a spreadsheet's count of days; {remedy}")
    typical = sizes.to_frame().select(pl.first().quantile(0.5)).item()
    if re.fullmatch(r"(19|20)(\d\d){3,6}", digits := f"{typical:.0f}"):  # such as 20240131
        padded = sizes.cast(pl.Int64, strict=False).cast(pl.String) + "0" * (14 - len(digits))
        dates = _by_pattern(padded.set(padded.str.len_chars() != 14, None), "%Y%m%d%H%M%S")
        if dates.null_count() < len(dates) / 10:
            _refuse(dates.is_null(), "is not a date as the others are; correct the row")
            return dates
    scale = UNITS[unit := unit_of(typical)] / SECOND
    if not RECENT[0] <= typical * scale <= RECENT[1]:  # a counter, not a date
        return _from_counts(numbers, unit_of(sizes.abs().top_k(1).item()))
    for other in sorted(UNITS.keys() - {unit}):
        is_other = (sizes * (UNITS[other] / SECOND)).is_between(*RECENT)
        _refuse(is_other, f"is in {other} and most are in {unit}; export them in one unit")
    # A number that lost its last digits lands in the 1970s, far from all the others.
    is_early = sizes.is_between(0, RECENT[0] / scale, "none")
    if (sizes.filter(is_early) * scale < RECENT[0] / 2).all():
        _refuse(is_early, f"{_CUT_SHORT}, or add --date-format {unit} if it is right")
    return _from_counts(numbers, unit)


def _from_counts(numbers: pl.Series, unit: str) -> pl.Series:
    is_beyond = numbers.cast(pl.Float64).abs() >= LATEST / UNITS[unit]
    _refuse(is_beyond, "is not between 1678 and 2261; correct or remove the row")
    if numbers.dtype == pl.Decimal:  # stored as a whole number of billionths
        return (numbers.to_physical() // (SECOND // UNITS[unit])).cast(pl.Int64)
    return numbers.cast(pl.Int64) * UNITS[unit]


def _from_text(values: pl.Series, order: str | None) -> pl.Series:
    if len(values) > 10 and ((lengths := values.str.len_chars())[:-1] > lengths[-1]).all():
        whole, last = (re.sub(r"\d", "0", time) for time in values[-2:])
        if whole.startswith(last) and ":00:00" not in last:  # it stops before the seconds' end
            raise _BadTime(len(values) - 1, f"{_CUT_SHORT}, and check that the file is whole")
    usual = next((pattern for pattern in _ISO if _by_pattern(values[:1], pattern).count()), None)
    if usual and not (times := _by_pattern(values, usual)).has_nulls():  # several times as fast
        return times
    distinct = values.unique()
    text = distinct.str.strip_chars().str.to_uppercase()
    for pattern, replacement in _TIDYING:
        text = text.str.replace_all(pattern, replacement)
    days = (
        text.str.replace(_CLOCK, " ")
        .str.replace_all(r"([A-Z])\. *|[, ]+", "${1} ")
        .str.strip_chars()
    )
    rows, readings = values.replace_strict(distinct, range(len(distinct))), {}
    plain = [_by_pattern(days, pattern) for pattern in _DATES]
    for name in [order] if order else _ORDERS:
        ordered = [_by_pattern(days, pattern) for pattern in _ORDERS[name]]
        readings[name] = pl.select(pl.coalesce(*plain, *ordered)).to_series()
    best = min(readings.values(), key=pl.Series.null_count)
    remedy = "correct or remove the row, or give its --date-format, such as '%d.%m.%Y %H:%M'"
    _refuse(best.is_null().gather(rows), f"cannot be read; {remedy}")
    fitting = [name for name in readings if not readings[name].has_nulls()]
    flags = " or ".join(f"--date-format {name}" for name in fitting)
    for name in fitting:
        _refuse((readings[name] != best).gather(rows), f"is ambiguous; add {flags}")
    return _from_counts((best.cast(pl.Int128) + _times_of_day(text)).gather(rows), "ns")


def _times_of_day(text: pl.Series) -> pl.Series:
    """Nanoseconds since midnight UTC, and 0 for a date alone."""
    clock = text.str.extract_groups(_CLOCK).struct.unnest()
    hour, minute, zone, extra = (pl.col(x).cast(int) for x in ("hour", "minute", "zone", "minutes"))
    hour = (hour % 12 + 12 * (pl.col("half") == "P")).fill_null(hour)
    extra = pl.when(pl.col("zone").str.starts_with("-")).then(-extra).otherwise(extra)
    second = pl.col("second").str.replace(",", ".").cast(pl.Decimal(38, 9)).to_physical()
    minutes = pl.sum_horizontal(60 * hour, minute, -60 * zone, -extra)
    return clock.select(minutes * 60 * SECOND + second.fill_null(0)).to_series()


def _by_pattern(text: pl.Series, pattern: str) -> pl.Series:
    """Null where it does not match. Parsing straight to nanoseconds wraps round after 2262."""
    try:
        micro = text.str.to_datetime(pattern, time_unit="us", strict=False).to_physical()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--date-format {pattern}: {str(error).splitlines()[0]}") from error
    times = micro * 1000
    if text.str.contains(r"\.\d{7}").any():
        times = text.str.to_datetime(pattern, time_unit="ns", strict=False).to_physical()
    return pl.select(pl.when(micro.abs() < LATEST // 1000).then(times)).to_series()
