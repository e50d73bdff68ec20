"""Parses and formats single dates, for options and messages, as nanoseconds since 1970 UTC."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from tta4sr.core.durations import SECOND
from tta4sr.errors import InputError

UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
LATEST = 2**63 - 1
RECENT = (631_152_000, 4_102_444_800)  # 1990 to 2100, in seconds
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def unit_of(number: float) -> str:
    """The coarsest unit in which a count since 1970 falls before 2262."""
    return next((name for name, size in UNITS.items() if abs(number) * size <= LATEST), "ns")


def parse_date(text: str) -> int:
    """An ISO 8601 date or time, UTC unless it has an offset, or a count of s, ms, us or ns."""
    text = text.strip()
    looks_like_a_date = re.fullmatch(r"(19|20)\d\d(\d{4})?", text)
    if re.fullmatch(r"\d{1,19}(\.\d+)?", text) and not looks_like_a_date:
        time = int(Decimal(text) * UNITS[unit_of(float(text))])
    else:
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            raise InputError(
                f"cannot read the date {text[:40]!r}; "
                "write it as 2024-03-31 or 2024-03-31T18:00:00+02:00"
            ) from None
        elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
        finer = re.search(r"[.,]\d{6}(\d{1,3})", text)  # datetime stops at microseconds
        time = elapsed // timedelta(microseconds=1) * 1000
        time += int(finer[1].ljust(3, "0")) if finer else 0
    if abs(time) > LATEST:
        raise InputError(f"the date {text[:40]!r} is out of range; give one from 1678 to 2261")
    return time


def parse_date_flag(value: str | None, flag: str) -> int | None:
    """`parse_date` for a flag's value, with the flag's name in any error."""
    try:
        return None if value is None else parse_date(value)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def format_date(time: int) -> str:
    """The shortest ISO text that `parse_date` reads back exactly."""
    seconds, fraction = divmod(int(time), SECOND)
    moment = _EPOCH + timedelta(seconds=seconds)
    if not time % (86_400 * SECOND):
        return f"{moment:%Y-%m-%d}"
    return f"{moment:%Y-%m-%dT%H:%M:%S}" + f".{fraction:09}".rstrip("0").rstrip(".") + "Z"
