"""The parameters of a policy's parts: their defaults, and the values they allow."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote, unquote

from tta4sr import limits
from tta4sr.core import durations
from tta4sr.core.kinds import kind_key
from tta4sr.errors import InputError

Value = int | float | str


@dataclass(frozen=True)
class Parameter:
    default: Value  # its type is the parameter's type
    allows: Callable[..., object]
    expected: str
    spelling: Callable[..., Value] = lambda value: value  # one for all values that mean the same


def ratio(default: float) -> Parameter:
    return Parameter(default, lambda x: 0 <= x < 1, "a number from 0 up to, but not, 1")


def count(default: int, low: int = 1, high: int = limits.VIEWS) -> Parameter:
    return Parameter(default, lambda x: low <= x <= high, f"a whole number from {low} to {high}")


def number(default: float, low: float = -1e6, high: float = 1e6) -> Parameter:
    return Parameter(default, lambda x: low <= x <= high, f"a number from {low:g} to {high:g}")


def choice(*options: str) -> Parameter:
    return Parameter(options[0], lambda x: x in options, " or ".join(options))


def decay(default: float) -> Parameter:
    return number(default, 0, 8)


def duration(default: str) -> Parameter:
    def spelling(text: str) -> str:
        return durations.format_duration(durations.duration_of(text))

    return Parameter(default, durations.parse_duration, durations.EXPECTED, spelling)


def event_kind() -> Parameter:
    """Its name is written as in a URL, so that any name can stand in a policy's text."""

    def spelling(text: str) -> str:
        return quote(kind_key(unquote(text)), "()", errors="replace").replace(".", "%2E")

    return Parameter("", lambda x: 0 < len(x) <= 1000, "the name of a kind of event", spelling)


def from_defaults(function: Callable[..., object], skip: int, path: str) -> dict[str, Parameter]:
    """The parameters of a user's function after the first `skip`, typed by their defaults."""
    parameters = {}
    for name, found in list(inspect.signature(function).parameters.items())[skip:]:
        default = found.default
        if name in ("weight", "average"):
            raise InputError(f"{path}: rename {name}, which every part of a policy has already")
        if type(default) is int:
            parameters[name] = count(default) if name == "m" else count(default, -(10**18), 10**18)
        elif type(default) is float:
            parameters[name] = number(default, -1e300, 1e300)
        elif type(default) is str:
            parameters[name] = Parameter(default, re.compile(r"[\w.-]+").fullmatch, "one word")
        if name not in parameters or not parameters[name].allows(default):
            raise InputError(f"{path}: give {name} a default that is a number or one word")
    return parameters
