"""Lengths of time as text, such as 90s, 30m, 12h or 7d. In code they are nanoseconds."""

import re
from decimal import Decimal

SECOND = 10**9
HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
NEVER = 36_500 * DAY  # a century: longer than any log, and far from overflowing a time
EXPECTED = "a duration from 1s to 100 years, such as 90s, 30m, 12h or 7d, or never"
_UNITS = {"d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND}


def parse_duration(text: str) -> int | None:
    """None if the text is not what EXPECTED says."""
    if text == "never":
        return NEVER
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([dhms])", text)
    length = int(Decimal(match[1]) * _UNITS[match[2]]) if match else 0
    return length // SECOND * SECOND if SECOND <= length <= NEVER else None


def duration_of(checked: str) -> int:
    """For text that has been checked already."""
    return parse_duration(checked) or NEVER


def format_duration(length: int) -> str:
    """In the largest unit that holds it exactly, to the second."""
    if length >= NEVER:
        return "never"
    length = max(length // SECOND, 1) * SECOND
    return next(f"{length // size}{unit}" for unit, size in _UNITS.items() if not length % size)


def roughly(length: float) -> str:
    """Rounded to whole days, hours or minutes, where that moves it by a tenth at most."""
    size = next((size for size in _UNITS.values() if length >= 5 * size), SECOND)
    return format_duration(round(length / size) * size)
