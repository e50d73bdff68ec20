"""A policy is short text that round-trips: parts such as `tmask_r:sigma=0.5,m=10`, joined by `+`.

An item's score is the weighted sum of its scores from the parts.
"""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from tta4sr import limits, plugins
from tta4sr.augment.registry import (
    AVERAGE,
    EVIDENCE,
    OPERATORS,
    POSITIONED,
    POSITIONS,
    WEIGHT,
    Entry,
    Parameter,
    Value,
    count,
    number,
)
from tta4sr.errors import InputError, unknown

_BETWEEN_PARTS = re.compile(r"\+(?=\s*[A-Za-z_])")  # not the + of 1e+3
_WORD = re.compile(r"[\w.-]+")


@dataclass(frozen=True)
class Part:
    name: str  # a registry name, or the import path of a user's operator
    path: str
    settings: tuple[tuple[str, Value], ...] = ()
    weight: float = 1.0
    average: str = "logits"

    @classmethod
    def of(cls, name: str, given: Mapping[str, object]) -> Self:
        entry = _entry(name)
        values = {key: parameter.default for key, parameter in entry.parameters.items()}
        values |= {key: cls.convert(name, key, value) for key, value in given.items()}
        if objection := entry.objection(values):  # type: ignore[arg-type]
            raise InputError(objection)
        if name in POSITIONED:
            values |= _positions(values.pop("positions", "random"), values.pop("proportion", None))
        weight, average = float(values.pop("weight", 1)), str(values.pop("average", "logits"))
        return cls(name, entry.path, tuple(values.items()), weight, average)

    @staticmethod
    def convert(name: str, key: str, given: object) -> Value:
        """`given` as the value of one parameter of the part `name`."""
        known = _entry(name).parameters | {"weight": WEIGHT}
        if name not in EVIDENCE:
            known["average"] = AVERAGE
        if name in POSITIONED:
            known |= POSITIONS
        if key not in known:
            raise unknown(f"{name} parameter", key, known)
        text = format_value(given) if isinstance(given, float) else str(given)
        with suppress(ValueError):
            value = type(known[key].default)(text)
            if known[key].allows(value):
                return value
        raise InputError(f"{key} must be {known[key].expected}, not {text[:40]!r}")

    def with_settings(self, **changes: Value) -> Self:
        return replace(self, settings=tuple((dict(self.settings) | changes).items()))

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, rest = text.partition(":")
        given: dict[str, str] = {}
        for pair in rest.split(",") if rest.strip() else []:
            key, equals, value = (piece.strip() for piece in pair.partition("="))
            if not equals:
                raise InputError(f"expected name=value, found {pair.strip()!r}")
            if key in given:
                raise InputError(f"{key} is given twice")
            given[key] = value
        return cls.of(name.strip(), given)

    @property
    def is_evidence(self) -> bool:
        return self.name in EVIDENCE

    @property
    def is_random(self) -> bool:
        """Whether the seed can matter. Built-in operators that draw views have an `m`."""
        return self.name == self.path or "m" in dict(self.settings)

    @property
    def needs_keys(self) -> bool:
        return self.name in POSITIONED and "positions" in dict(self.settings)

    @property
    def copies(self) -> int:
        """About how many times the part repeats each event. It sizes batches and shards."""
        settings = dict(self.settings)
        sizes = (settings.get(key) for key in ("m", "m_hidden", "length"))
        return min(max(1, sum(size for size in sizes if type(size) is int)), 2 * limits.VIEWS)

    def __str__(self) -> str:
        pairs = list(self.settings)
        if self.average != AVERAGE.default:
            pairs.append(("average", self.average))
        if self.weight != WEIGHT.default:
            pairs.append(("weight", self.weight))
        text = ",".join(f"{key}={format_value(value)}" for key, value in pairs)
        return f"{self.name}:{text}" if text else self.name


@dataclass(frozen=True)
class Policy:
    parts: tuple[Part, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            pieces = _BETWEEN_PARTS.split(text)
            if len(pieces) > limits.POLICY_PARTS:
                raise InputError(f"it has more than the limit of {limits.POLICY_PARTS} parts")
            return cls(tuple(Part.parse(piece) for piece in pieces))
        except InputError as error:
            raise InputError(f"policy {text[:200]!r}: {error}") from error

    @property
    def views(self) -> list[Part]:
        return [part for part in self.parts if not part.is_evidence]

    @property
    def evidence(self) -> list[Part]:
        return [part for part in self.parts if part.is_evidence]

    @property
    def is_random(self) -> bool:
        return any(part.is_random for part in self.parts)

    @property
    def needs_keys(self) -> bool:
        return any(part.needs_keys for part in self.parts)

    def check_needs_no_keys(self) -> None:
        if self.needs_keys:
            raise InputError(
                f"{self} chooses positions by key interactions, so it runs only in `tta4sr eval` "
                "with --keys, a folder from `tta4sr keys`"
            )

    def __str__(self) -> str:
        return "+".join(map(str, self.parts))


def format_value(value: Value) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _positions(positions: Value, proportion: Value | None) -> dict[str, Value]:
    if positions == "fixed":
        share = POSITIONS["proportion"].default if proportion is None else proportion
        return {"positions": positions, "proportion": share}
    if proportion is not None:
        raise InputError("proportion needs positions=fixed")
    return {} if positions == "random" else {"positions": positions}


def _entry(name: str) -> Entry:
    if "." in name:
        return _own_operator(name)
    entries = OPERATORS | EVIDENCE
    if name not in entries:
        raise unknown("operator", name, entries)
    return entries[name]


def _own_operator(path: str) -> Entry:
    """A function marked with `tta4sr.operator`. Its defaults give its parameters' types."""
    function = plugins.load(path)
    # policy.json may come from anywhere, so it must not be able to name any callable.
    if not getattr(function, "is_tta4sr_operator", False):
        raise InputError(f"{path} is not marked with @tta4sr.operator")
    parameters = {}
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        default = parameter.default
        name = parameter.name
        if name in ("weight", "average"):
            raise InputError(f"{path}: rename {name}, which every part of a policy has already")
        if name == "m" and type(default) is int:
            parameters[name] = count(default)
        elif type(default) is int:
            parameters[name] = count(default, -(10**18), 10**18)
        elif type(default) is float:
            parameters[name] = number(default, -1e300, 1e300)
        elif type(default) is str:
            parameters[name] = Parameter(default, lambda x: bool(_WORD.fullmatch(x)), "one word")
        if name not in parameters or not parameters[name].allows(default):
            raise InputError(f"{path}: give {name} a default that is a number or one word")
    return Entry(path, parameters)


NONE = Policy.parse("none")
