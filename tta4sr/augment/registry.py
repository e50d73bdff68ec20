"""The operators that a policy can name, and their parameters."""

from collections.abc import Mapping

from tta4sr.parameters import Entry, choice, count, decay, number, ratio


def _check_tnoise(values: Mapping[str, float]) -> str | None:
    if values["low"] > values["high"]:
        return "low must not exceed high"
    return None if values["m"] + values["m_hidden"] else "m and m_hidden must not both be 0"


_VIEWS = count(10)
_CLASSIC = "tta4sr.augment.classic"

OPERATORS = {
    "none": Entry(f"{_CLASSIC}:original"),
    "tmask_r": Entry("tta4sr.augment.tmask:tmask_r", {"sigma": ratio(0.5), "m": _VIEWS}),
    "tmask_b": Entry("tta4sr.augment.tmask:tmask_b", {"sigma": ratio(0.3), "m": _VIEWS}),
    "tnoise": Entry(
        "tta4sr.augment.tnoise:tnoise",
        {"low": number(0.5), "high": number(1.0), "m": count(7, 0), "m_hidden": count(5, 0)},
        _check_tnoise,
    ),
    "mask": Entry(f"{_CLASSIC}:mask", {"ratio": ratio(0.3), "m": _VIEWS}),
    "crop": Entry(f"{_CLASSIC}:crop", {"ratio": ratio(0.7), "m": _VIEWS}),
    "reorder": Entry(f"{_CLASSIC}:reorder", {"ratio": ratio(0.5), "m": _VIEWS}),
    "substitute": Entry(f"{_CLASSIC}:substitute", {"ratio": ratio(0.3), "m": _VIEWS}),
    "insert": Entry(f"{_CLASSIC}:insert", {"ratio": ratio(0.3), "m": _VIEWS}),
    "windows": Entry(f"{_CLASSIC}:windows", {"length": count(5)}),
    "cmr": Entry(f"{_CLASSIC}:cmr", {"ratio": ratio(0.3), "m": _VIEWS}),
    "cmrsi": Entry(f"{_CLASSIC}:cmrsi", {"ratio": ratio(0.3), "m": _VIEWS}),
    "singles": Entry("tta4sr.augment.singles:singles", {"length": count(20), "decay": decay(1.0)}),
}

# These also take the parameters in POSITIONS, to prefer or spare a history's key interactions.
POSITIONED = frozenset({"mask", "substitute", "tmask_r", "tmask_b"})
POSITIONS = {
    "positions": choice("random", "key_first", "non_key_first", "fixed"),
    "proportion": number(0.5, 0, 1),
}

PAPER_OPERATORS = frozenset(OPERATORS) - {"none", "singles"}
