"""The operators that a policy can name, and their parameters."""

from collections.abc import Mapping

from tta4sr.core.parameters import Entry, choice, count, decay, number, ratio


def _check_tnoise(values: Mapping[str, float]) -> str | None:
    if values["low"] > values["high"]:
        return "low must not exceed high"
    return None if values["m"] + values["m_hidden"] else "m and m_hidden must not both be 0"


_VIEWS = count(10)
_CLASSIC = "tta4sr.parts.views.classic"


def _classic(name: str, change: str, default_ratio: float) -> Entry:
    words = "{m} copies of the history, each " + change
    return Entry(f"{_CLASSIC}:{name}", words, {"ratio": ratio(default_ratio), "m": _VIEWS})


OPERATORS = {
    "none": Entry(f"{_CLASSIC}:original", "the history as it is"),
    "tmask_r": Entry(
        "tta4sr.parts.views.tmask:tmask_r",
        "{m} copies of the history, each with a random {sigma:.0%} of its items left out",
        {"sigma": ratio(0.5), "m": _VIEWS},
    ),
    "tmask_b": Entry(
        "tta4sr.parts.views.tmask:tmask_b",
        "{m} copies of the history, each with a random {sigma:.0%} of its items blanked",
        {"sigma": ratio(0.3), "m": _VIEWS},
    ),
    "tnoise": Entry(
        "tta4sr.parts.views.tnoise:tnoise",
        "copies of the history with noise added inside the model",
        {"low": number(0.5), "high": number(1.0), "m": count(7, 0), "m_hidden": count(5, 0)},
        _check_tnoise,
    ),
    "mask": _classic("mask", "with a random {ratio:.0%} of its items masked", 0.3),
    "crop": _classic("crop", "cut down to a random {ratio:.0%} of it", 0.7),
    "reorder": _classic("reorder", "with a random {ratio:.0%} of it shuffled", 0.5),
    "substitute": _classic("substitute", "with {ratio:.0%} of it swapped for similar items", 0.3),
    "insert": _classic("insert", "with {ratio:.0%} more items that are similar to its own", 0.3),
    "windows": Entry(
        f"{_CLASSIC}:windows", "every run of {length} items in the history", {"length": count(5)}
    ),
    "cmr": _classic("cmr", "cropped, masked or shuffled at random", 0.3),
    "cmrsi": _classic("cmrsi", "cropped, masked, shuffled or mixed with similar items", 0.3),
    "singles": Entry(
        "tta4sr.parts.views.singles:singles",
        "each of the latest {length} items alone",
        {"length": count(20), "decay": decay(1.0)},
    ),
    "prefix": Entry("tta4sr.parts.views.order:prefix", "the history without its latest item"),
    "reversed": Entry(
        "tta4sr.parts.views.order:reverse", "the history backwards", {"length": count(20)}
    ),
}

# These also take the parameters in POSITIONS, to prefer or spare a history's key interactions.
POSITIONED = frozenset({"mask", "substitute", "tmask_r", "tmask_b"})
POSITIONS = {
    "positions": choice("random", "key_first", "non_key_first", "fixed"),
    "proportion": number(0.5, 0, 1),
}

PAPER_OPERATORS = frozenset(OPERATORS) - {"none", "singles", "prefix", "reversed"}
