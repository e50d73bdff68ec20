"""The parts that a policy can name, and their parameters. Checking a policy needs no torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tta4sr import limits

Value = int | float | str


@dataclass(frozen=True)
class Parameter:
    default: Value  # its type is the parameter's type
    allows: Callable[..., bool]
    expected: str


@dataclass(frozen=True)
class Entry:
    path: str  # module:function
    parameters: dict[str, Parameter] = field(default_factory=dict)
    objection: Callable[[Mapping[str, float]], str | None] = lambda _: None


def ratio(default: float) -> Parameter:
    return Parameter(default, lambda x: 0 <= x < 1, "a number from 0 up to, but not, 1")


def count(default: int, low: int = 1, high: int = limits.VIEWS) -> Parameter:
    return Parameter(default, lambda x: low <= x <= high, f"a whole number from {low} to {high}")


def number(default: float, low: float = -1e6, high: float = 1e6) -> Parameter:
    return Parameter(default, lambda x: low <= x <= high, f"a number from {low:g} to {high:g}")


def choice(*options: str) -> Parameter:
    return Parameter(options[0], lambda x: x in options, " or ".join(options))


def _decay(default: float) -> Parameter:
    return number(default, 0, 8)


def _tnoise_objection(values: Mapping[str, float]) -> str | None:
    if values["low"] > values["high"]:
        return "low must not exceed high"
    return None if values["m"] + values["m_hidden"] else "m and m_hidden must not both be 0"


_M = count(10)
_CLASSIC = "tta4sr.augment.classic"

OPERATORS = {
    "none": Entry(f"{_CLASSIC}:original"),
    "tmask_r": Entry("tta4sr.augment.tmask:tmask_r", {"sigma": ratio(0.5), "m": _M}),
    "tmask_b": Entry("tta4sr.augment.tmask:tmask_b", {"sigma": ratio(0.3), "m": _M}),
    "tnoise": Entry(
        "tta4sr.augment.tnoise:tnoise",
        {"low": number(0.5), "high": number(1.0), "m": count(7, 0), "m_hidden": count(5, 0)},
        _tnoise_objection,
    ),
    "mask": Entry(f"{_CLASSIC}:mask", {"ratio": ratio(0.3), "m": _M}),
    "crop": Entry(f"{_CLASSIC}:crop", {"ratio": ratio(0.7), "m": _M}),
    "reorder": Entry(f"{_CLASSIC}:reorder", {"ratio": ratio(0.5), "m": _M}),
    "substitute": Entry(f"{_CLASSIC}:substitute", {"ratio": ratio(0.3), "m": _M}),
    "insert": Entry(f"{_CLASSIC}:insert", {"ratio": ratio(0.3), "m": _M}),
    "windows": Entry(f"{_CLASSIC}:windows", {"length": count(5)}),
    "cmr": Entry(f"{_CLASSIC}:cmr", {"ratio": ratio(0.3), "m": _M}),
    "cmrsi": Entry(f"{_CLASSIC}:cmrsi", {"ratio": ratio(0.3), "m": _M}),
    "singles": Entry("tta4sr.augment.singles:singles", {"length": count(20), "decay": _decay(1.0)}),
}

# These also take POSITIONS, which a policy's text shows only where they matter.
POSITIONED = frozenset({"mask", "substitute", "tmask_r", "tmask_b"})
POSITIONS = {
    "positions": choice("random", "key_first", "non_key_first", "fixed"),
    "proportion": number(0.5, 0, 1),
}

PAPER_OPERATORS = frozenset(OPERATORS) - {"none", "singles"}

_EVIDENCE = "tta4sr.inference.evidence"

EVIDENCE = {
    "popularity": Entry(f"{_EVIDENCE}:popularity"),
    "trend": Entry(f"{_EVIDENCE}:trend"),
    "cooccurrence": Entry(f"{_EVIDENCE}:cooccurrence", {"decay": _decay(0.5)}),
    "transitions": Entry(f"{_EVIDENCE}:transitions", {"decay": _decay(2.0)}),
    "spectral": Entry(f"{_EVIDENCE}:spectral", {"decay": _decay(0.5)}),
}

WEIGHT = number(1.0)
AVERAGE = choice("logits", "probabilities")
