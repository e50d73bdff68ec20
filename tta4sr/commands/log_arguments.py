"""The flags that say how to read a log. Each is the field of `LogOptions` with the same name."""

from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from tta4sr.data.dates import parse_date
from tta4sr.data.options import LogFormat, Ties
from tta4sr.errors import InputError


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | date) else value


def as_time(value: str | None, flag: str) -> int | None:
    """The value of a date flag, in nanoseconds since 1970 UTC."""
    try:
        return None if value is None else parse_date(value)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


# From Python, a column number or a date may come as an int or a datetime.
Text = Annotated[str | None, BeforeValidator(_as_text)]

Format = Annotated[LogFormat, Field(description="Needed only where the file cannot say.")]
UserColumn = Annotated[Text, Field(description="The user column's name, or its number from 1.")]
ItemColumn = Annotated[Text, Field(description="The item column's name or number.")]
TimeColumn = Annotated[Text, Field(description="The time column's name or number.")]
RatingColumn = Annotated[Text, Field(description="The rating column's name or number.")]
DateFormat = Annotated[
    str | None,
    Field(
        description="How the log spells times: day-first, month-first, year-first, s, ms, us, "
        "ns, excel, or a pattern such as '%d.%m.%Y %H:%M'."
    ),
]
MinRating = Annotated[float | None, Field(description="Drop events that are rated lower.")]
Since = Annotated[Text, Field(description="Drop events before this date, such as 2024-01-31.")]
Until = Annotated[Text, Field(description="Drop events from this date on.")]
TieOrder = Annotated[
    Ties, Field(description="Order events with equal times by a seeded hash, or as in the file.")
]
KeepRepeats = Annotated[
    bool, Field(description="Keep every event of a user with an item, not only the first.")
]
