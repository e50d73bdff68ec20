"""A policy is short text that round-trips: parts such as `tmask_r:sigma=0.5,m=10`, joined by `+`.

An item's score is the weighted sum of its scores from the parts.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self
from urllib.parse import unquote

from tta4sr import limits
from tta4sr.core import plugins
from tta4sr.core.durations import SECOND, duration_of
from tta4sr.core.sequences import CONTEXT, Context
from tta4sr.errors import InputError, unknown
from tta4sr.parts.parameters import Value, choice, from_defaults, number
from tta4sr.parts.registry import (
    MODIFIERS,
    OWN_EVIDENCE,
    OWN_OPERATOR,
    POSITIONS,
    REGISTRY,
    Entry,
    Need,
    Source,
)

_BETWEEN_PARTS = re.compile(r"\+(?=\s*[A-Za-z_])")  # not the + of 1e+3
_WEIGHT = number(1.0)
_AVERAGE = choice("logits", "probabilities")


@dataclass(frozen=True)
class Part:
    """An operator, a model table or a kind of evidence, with its settings and its weight."""

    name: str  # a registry name, or the import path of a user's own
    path: str  # of its code
    settings: tuple[tuple[str, Value], ...] = ()
    weight: float = 1.0
    average: str = "logits"
    source: Source | None = None  # which tables it scores from; an operator has none
    modifiers: tuple[tuple[str, str], ...] = ()  # those that are given

    @classmethod
    def of(cls, name: str, given: Mapping[str, object]) -> Self:
        entry = _entry(name)
        values = {key: parameter.default for key, parameter in entry.parameters.items()}
        values |= {key: cls.convert(name, key, value) for key, value in given.items()}
        if objection := entry.objection(values):
            raise InputError(objection)
        if entry.takes_positions:
            values |= _positions(values.pop("positions", "random"), values.pop("proportion", None))
        weight, average = float(values.pop("weight", 1)), str(values.pop("average", "logits"))
        path = entry.path if name in REGISTRY else name
        for_build = tuple((key, values[key]) for key in entry.for_build)
        has_tables = entry.family != "operator"
        modifiers = {key: str(values.pop(key)) for key in entry.modifiers if key in values}
        counted = unquote(modifiers.get("counted", "")) or None
        source = (
            Source(name, path, for_build, entry.is_incremental, counted) if has_tables else None
        )
        return cls(name, path, (*values.items(),), weight, average, source, (*modifiers.items(),))

    @staticmethod
    def convert(name: str, key: str, given: object) -> Value:
        """`given` as the value of one parameter of the part `name`."""
        entry = _entry(name)
        known = entry.parameters | {"weight": _WEIGHT}
        known |= {key: MODIFIERS[key] for key in entry.modifiers}
        if entry.family == "operator":
            known["average"] = _AVERAGE
        if entry.takes_positions:
            known |= POSITIONS
        if key not in known:
            raise unknown(f"{name} parameter", key, known)
        text = format_value(given) if isinstance(given, float) else str(given)
        with suppress(ValueError):
            value = type(known[key].default)(text)
            if known[key].allows(value):
                return known[key].spelling(value)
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
                raise InputError(f"expected name=value, found {pair.strip()[:60]!r}")
            if key in given:
                raise InputError(f"{key!r:.60} is given twice")
            given[key] = value
        return cls.of(name.strip(), given)

    @property
    def traits(self) -> Entry:
        """Its line of the registry."""
        return REGISTRY.get(self.name) or (OWN_EVIDENCE if self.source else OWN_OPERATOR)

    @property
    def is_operator(self) -> bool:
        return self.traits.family == "operator"

    @property
    def is_model_table(self) -> bool:
        return self.traits.family == "model table"

    @property
    def is_evidence(self) -> bool:
        return self.traits.family == "evidence"

    @property
    def is_users_own(self) -> bool:
        return self.name not in REGISTRY

    @property
    def augments(self) -> bool:
        return self.traits.augments

    @property
    def asks_model(self) -> bool:
        """Whether it scores by what the model predicts for the history, or for views of it."""
        return self.is_operator or self.augments

    @property
    def is_random(self) -> bool:
        return self.traits.is_random

    @property
    def words(self) -> str:
        words = self.traits.words.format_map(dict(self.settings) | {"path": self.path})
        return f"{words} (by {' and '.join(self.kinds)} events)" if self.kinds else words

    @property
    def scope(self) -> str | None:
        """Of the working copy that scores it in place of the model."""
        is_adapt = self.name == "adapt"
        return str(dict(self.settings)["scope"]) if is_adapt else dict(self.modifiers).get("adapt")

    @property
    def kind(self) -> str | None:
        """The one kind of a history's events that it reads."""
        return unquote(dict(self.modifiers).get("kind", "")) or None

    @property
    def kinds(self) -> list[str]:
        """Those that it reads or counts alone."""
        names = self.kind, self.source.counted if self.source else None
        return [name for name in dict.fromkeys(names) if name]

    @cached_property
    def fade(self) -> float | None:
        """The half-life of a history's events, in seconds."""
        text = dict(self.modifiers).get("fade")
        return duration_of(text) / SECOND if text else None

    def needs(self, need: Need) -> bool:
        needs = [*self.traits.needs, *map(self.traits.needs_if.get, self.settings)]
        if self.is_users_own:
            needs += getattr(plugins.load(self.path), "tta4sr_needs", ())
        return need in (*needs, self.fade and "times", self.kind and "kinds")

    @property
    def needs_labels(self) -> bool:
        """Whether it has to know which interactions are key."""
        return self.traits.takes_positions and "positions" in dict(self.settings)

    @property
    def copies(self) -> int:
        """About how many times the part repeats each event. It sizes batches and shards."""
        settings = dict(self.settings)
        sizes = (settings.get(key) for key in ("m", "m_hidden", "length"))
        return min(max(1, sum(size for size in sizes if type(size) is int)), 2 * limits.VIEWS)

    def __str__(self) -> str:
        pairs = [*self.settings, *self.modifiers]
        if self.average != _AVERAGE.default:
            pairs.append(("average", self.average))
        if self.weight != _WEIGHT.default:
            pairs.append(("weight", self.weight))
        text = ",".join(f"{key}={format_value(value)}" for key, value in pairs)
        return f"{self.name}:{text}" if text else self.name


@dataclass(frozen=True)
class Policy:
    parts: tuple[Part, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            pieces = part_texts(text)
            if len(pieces) > limits.POLICY_PARTS:
                raise InputError(f"it has more than the limit of {limits.POLICY_PARTS} parts")
            return cls(tuple(Part.parse(piece) for piece in pieces))
        except InputError as error:
            raise InputError(f"policy {text[:200]!r}: {error}") from error

    @property
    def operators(self) -> list[Part]:
        return [part for part in self.parts if part.is_operator]

    @property
    def uses_model(self) -> bool:
        return not all(part.is_evidence for part in self.parts)

    @property
    def augments(self) -> bool:
        """Whether it has any view but the history itself, which is what makes it TTA."""
        return any(part.augments for part in self.parts)

    @property
    def evidence(self) -> list[Part]:
        return [part for part in self.parts if part.is_evidence]

    @property
    def scopes(self) -> list[str]:
        return [*dict.fromkeys(part.scope for part in self.parts if part.scope)]

    @property
    def reads_log(self) -> bool:
        """Whether a refresh changes its scores. Only then can it list new items."""
        return bool(self.evidence or self.scopes)

    @property
    def sources(self) -> list[Source]:
        """Those of its evidence."""
        return [part.source for part in self.evidence if part.source]

    @property
    def model_table_sources(self) -> list[Source]:
        return [*dict.fromkeys(p.source for p in self.parts if p.source and p.is_model_table)]

    @property
    def is_random(self) -> bool:
        return any(part.is_random for part in self.parts)

    @cached_property
    def context(self) -> frozenset[Context]:
        """What it has to know of a request's events beside their items."""
        return frozenset(name for name in CONTEXT if any(p.needs(name) for p in self.parts))

    @property
    def needs_labels(self) -> bool:
        return any(part.needs_labels for part in self.parts)

    def check_needs_no_labels(self) -> None:
        if self.needs_labels:
            raise InputError(
                f"{self} chooses positions by key interactions, so it runs only in `tta4sr eval` "
                "with --keys, a folder from `tta4sr keys`"
            )

    def __str__(self) -> str:
        return "+".join(map(str, self.parts))


def part_texts(policy: str) -> list[str]:
    """Splits a policy's text without parsing it, which would import its users' code."""
    return _BETWEEN_PARTS.split(policy)


def format_value(value: Value) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _positions(positions: Value, proportion: Value | None) -> dict[str, Value]:
    """Only the settings that matter, so that equal policies have equal text."""
    if positions == "fixed":
        share = POSITIONS["proportion"].default if proportion is None else proportion
        return {"positions": positions, "proportion": share}
    if proportion is not None:
        raise InputError("proportion needs positions=fixed")
    return {} if positions == "random" else {"positions": positions}


def _entry(name: str) -> Entry:
    if "." in name:
        return _users_own(name)
    if name not in REGISTRY:
        raise unknown("operator", name, REGISTRY)
    return REGISTRY[name]


def _users_own(path: str) -> Entry:
    """policy.json may come from anywhere, so it can name only code that is meant as a part."""
    found = plugins.load(path)
    if getattr(found, "is_tta4sr_operator", False):
        own = from_defaults(found, 1, path)
        return replace(OWN_OPERATOR, parameters=own, modifiers=(*{"adapt"} - own.keys(),))
    if not (isinstance(found, type) and getattr(found, "is_tta4sr_evidence", False)):
        raise InputError(
            f"{path} is not marked with @tta4sr.operator, nor a subclass of tta4sr.Evidence"
        )
    kind: Any = found
    building, scoring = from_defaults(kind.build, 1, path), from_defaults(kind.score, 2, path)
    if shared := building.keys() & scoring.keys():
        raise InputError(
            f"{path}: {min(shared)} is a parameter of both build and score; rename one"
        )
    return replace(OWN_EVIDENCE, parameters=building | scoring, for_build=tuple(building))


NONE = Policy.parse("none")
