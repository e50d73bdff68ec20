"""Every part that a policy can name: where its code is, its parameters, and its traits.

What other code must know about a part stands on its line here. A line names its code by path, so
that checking a policy needs no torch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal
from urllib.parse import quote

from tta4sr.parts.parameters import (
    Parameter,
    Value,
    choice,
    count,
    decay,
    duration,
    event_kind,
    number,
    ratio,
)

# An operator makes views of the history for the model to score. A model table is computed once from
# the model's weights. Evidence is counted from a log.
Family = Literal["operator", "model table", "evidence"]
_PACKAGES = {"operator": "views", "model table": "model_tables", "evidence": "evidence"}
Need = Literal[
    "embeddings",  # which an opaque model does not show
    "mask token",
    "all pairs",  # a look at every pair of items, which a large catalogue does not allow
    "item text",  # titles, descriptions or categories, from the table of items
    "the model",  # beside it in a blend, since it only corrects the model's scores
    "seen items",  # among the candidates, since it scores no others
    "times",  # of the request and of its history's events
    "kinds",  # of its history's events
]


@dataclass(frozen=True)
class Entry:
    family: Family
    code: str  # module:name, in its family's package
    words: str  # what it is, for a reader of the report. It may name parameters in braces
    parameters: dict[str, Parameter] = field(default_factory=dict)
    for_build: tuple[str, ...] = ()  # the parameters that its stored tables depend on
    modifiers: tuple[str, ...] = ("kind",)  # those of MODIFIERS that it takes
    # Says why a combination of values is invalid, or gives None.
    objection: Callable[[Mapping[str, Any]], str | None] = lambda _: None

    needs: tuple[Need, ...] = ()
    needs_if: dict[tuple[str, Value], Need] = field(default_factory=dict)  # by (parameter, value)
    augments: bool = False  # it scores by the model's predictions for altered histories: it is TTA
    is_random: bool = False  # the seed matters
    in_paper: bool = False  # one of the operators that Dang et al. compare
    takes_positions: bool = False  # it also takes POSITIONS, to prefer or spare key interactions
    is_incremental: bool = False  # evidence that a replay adds to, instead of building it again

    # For the sweep.
    stands_alone: bool = True  # evidence that gets a row of its own: no correction or baseline
    priority: int = 0  # a search on few requests keeps the parts with the highest
    span: float = 0.0  # how far apart its scores can be on another day, whatever validation shows

    @property
    def path(self) -> str:
        return f"tta4sr.parts.{_PACKAGES[self.family]}.{self.code}"


@dataclass(frozen=True)
class Source:
    """A part that has tables, with the settings of its `build`. Parts that differ only in how they
    score have the same source, and share its tables."""

    name: str
    path: str
    settings: tuple[tuple[str, Value], ...] = ()
    is_incremental: bool = False
    counted: str | None = None  # the one kind of event that it is built from

    @property
    def is_users_own(self) -> bool:
        return self.name not in REGISTRY

    def __str__(self) -> str:
        pairs = [*self.settings, *([("counted", quote(self.counted, ""))] if self.counted else [])]
        return " ".join([self.name, *(f"{key}={value}" for key, value in pairs)])


SCOPES = "all", "items"  # the weights that move in a working copy of the model

# Optional settings that many parts share. They change what a part is given, so its code needs none.
MODIFIERS = {
    "kind": event_kind(),  # it reads only the history's events of this kind
    "counted": event_kind(),  # its tables count only the log's events of this kind
    "fade": duration("1d"),  # a history's event is halved per this much of its age
    "adapt": choice(*SCOPES),  # its views go to that working copy, in place of the model
}

POSITIONS = {
    "positions": choice("random", "key_first", "non_key_first", "fixed"),
    "proportion": number(0.5, 0, 1),
}


def _check_tnoise(values: Mapping[str, Any]) -> str | None:
    if values["low"] > values["high"]:
        return "low must not exceed high"
    return None if values["m"] + values["m_hidden"] else "m and m_hidden must not both be 0"


_operator = partial(Entry, "operator", augments=True, modifiers=("kind", "adapt"))
_papers_random = partial(_operator, in_paper=True, is_random=True)
_COPIES = "{m} copies of the history, each "

OPERATORS = {
    "none": Entry("operator", "operators:original", "the history as it is"),
    "adapt": Entry(
        "operator", "operators:original", "the history as it is", {"scope": choice(*SCOPES)}
    ),
    "tmask_r": _papers_random(
        "operators:tmask_r",
        _COPIES + "with a random {sigma:.0%} of its items left out",
        {"sigma": ratio(0.5), "m": count(10)},
        takes_positions=True,
    ),
    "tmask_b": _papers_random(
        "operators:tmask_b",
        _COPIES + "with a random {sigma:.0%} of its items blanked",
        {"sigma": ratio(0.3), "m": count(10)},
        needs=("embeddings",),
        takes_positions=True,
    ),
    "tnoise": _papers_random(
        "operators:tnoise",
        "copies of the history with noise added inside the model",
        {"low": number(0.5), "high": number(1.0), "m": count(7, 0), "m_hidden": count(5, 0)},
        objection=_check_tnoise,
        needs=("embeddings",),
    ),
    "mask": _papers_random(
        "operators:mask",
        _COPIES + "with a random {ratio:.0%} of its items masked",
        {"ratio": ratio(0.3), "m": count(10)},
        needs=("mask token",),
        takes_positions=True,
    ),
    "crop": _papers_random(
        "operators:crop",
        _COPIES + "cut down to a random {ratio:.0%} of it",
        {"ratio": ratio(0.7), "m": count(10)},
    ),
    "reorder": _papers_random(
        "operators:reorder",
        _COPIES + "with a random {ratio:.0%} of it shuffled",
        {"ratio": ratio(0.5), "m": count(10)},
    ),
    "substitute": _papers_random(
        "operators:substitute",
        _COPIES + "with {ratio:.0%} of it swapped for similar items",
        {"ratio": ratio(0.3), "m": count(10)},
        takes_positions=True,
    ),
    "insert": _papers_random(
        "operators:insert",
        _COPIES + "with {ratio:.0%} more items that are similar to its own",
        {"ratio": ratio(0.3), "m": count(10)},
    ),
    "windows": _operator(
        "operators:windows",
        "every run of {length} items in the history",
        {"length": count(5)},
        in_paper=True,
    ),
    "cmr": _papers_random(
        "operators:cmr",
        _COPIES + "cropped, masked or shuffled at random",
        {"ratio": ratio(0.3), "m": count(10)},
        needs=("mask token",),
    ),
    "cmrsi": _papers_random(
        "operators:cmrsi",
        _COPIES + "cropped, masked, shuffled or mixed with similar items",
        {"ratio": ratio(0.3), "m": count(10)},
        needs=("mask token",),
    ),
    "singles": _operator(
        "operators:singles",
        "each of the latest {length} items alone",
        {"length": count(20), "decay": decay(1.0)},
    ),
    "prefix": _operator("operators:prefix", "the history without its latest item"),
    "reversed": _operator("operators:reverse", "the history backwards", {"length": count(20)}),
    "session": _operator(
        "operators:session",
        "the items since the user's last pause of over {pause}",
        {"pause": duration("30m")},
        needs=("times",),
    ),
    "tmask_age": _operator(
        "operators:tmask_age",
        _COPIES + "with {sigma:.0%} of its items left out, the old ones more readily",
        {"sigma": ratio(0.5), "power": decay(1.0), "m": count(10)},
        needs=("times",),
        is_random=True,
    ),
}

_table = partial(Entry, "model table")
_ALIKE = "what the model holds to be like the user's items"

MODEL_TABLES = {
    "forward": _table(
        "kinds:Forward",
        "each of the latest 20 items alone",
        {"decay": decay(2.0)},
        needs=("all pairs",),
        augments=True,
    ),
    "backward": _table(
        "kinds:Backward",
        "each candidate alone",
        {"decay": decay(0.5)},
        needs=("all pairs",),
        augments=True,
    ),
    "similar": _table(
        "kinds:Similar",
        _ALIKE,
        {"decay": decay(0.5)},
        needs=("embeddings", "all pairs"),
    ),
    "cosine": _table(
        "kinds:Cosine",
        _ALIKE,
        {"of": choice("embedding", "state"), "decay": decay(0.5), "whiten": number(0.0, 0, 1)},
        for_build=("of",),
        needs=("embeddings",),
    ),
    "prior": _table(
        "kinds:Prior",
        "a correction for what the model favours for everyone",
        {"of": choice("probability", "logit", "norm", "normaliser", "itself")},
        for_build=("of",),
        needs_if={("of", "norm"): "embeddings"},
    ),
}

_evidence = partial(Entry, "evidence", modifiers=("kind", "counted", "fade"))
_incremental = partial(_evidence, is_incremental=True)
_fading = partial(_incremental, for_build=("half_life",))
_TOGETHER, _NEXT = "what goes with the user's items", "what tends to come next"

EVIDENCE = {
    "popularity": _incremental("item_bias:Popularity", "what is popular", priority=5),
    "trend": _evidence("item_bias:Trend", "what is rising"),
    "neighbour_trend": _evidence("item_bias:NeighbourTrend", "what is rising", stands_alone=False),
    "cooccurrence": _evidence(
        "pair_votes:Cooccurrence", _TOGETHER, {"decay": decay(0.5)}, priority=2
    ),
    "transitions": _evidence("pair_votes:Transitions", _NEXT, {"decay": decay(2.0)}),
    "spectral": _evidence("spectral:Spectral", _TOGETHER, {"decay": decay(0.5)}),
    "text": _incremental(
        "text:Text",
        "what is described like the user's items",
        {"decay": decay(0.5)},
        modifiers=("kind", "fade"),
        needs=("item text",),
    ),
    "recent": _fading(
        "item_bias:Recent",
        "what is popular lately",
        {"half_life": duration("7d")},
        stands_alone=False,
        priority=6,
    ),
    "recent_cooccurrence": _fading(
        "pair_votes:RecentCooccurrence",
        _TOGETHER,
        {"half_life": duration("30d"), "decay": decay(0.5)},
        priority=3,
    ),
    "recent_transitions": _fading(
        "pair_votes:RecentTransitions",
        _NEXT,
        {"half_life": duration("30d"), "decay": decay(2.0)},
    ),
    "novelty": _fading(
        "item_bias:Novelty",
        "what is new",
        {"half_life": duration("30d")},
        stands_alone=False,
        span=1,
    ),
    "repeat": _incremental(
        "repeat:Repeat",
        "what the user has had before",
        {"by": choice("place", "count", "seen"), "decay": decay(0.5)},
        modifiers=("kind", "fade"),
        needs=("seen items",),
        stands_alone=False,
        priority=4,
        span=1,
    ),
    "new_items": _incremental(
        "item_bias:NewItems",
        "what is new",
        modifiers=("fade",),
        needs=("the model",),
        stands_alone=False,
        priority=1,
        span=1,
    ),
    "retire": _incremental(
        "item_bias:Retire",
        "items with no event in the last {after}",
        {"after": duration("60d")},
        for_build=("after",),
        modifiers=("counted",),
        stands_alone=False,
    ),
}

REGISTRY = OPERATORS | MODEL_TABLES | EVIDENCE

# The traits of a user's own part, which a policy names by its import path.
OWN_OPERATOR = _operator("", "the views of {path}", is_random=True)
OWN_EVIDENCE = _evidence("", "what {path} scores", modifiers=())
