"""The kinds of evidence that a policy can name, and their parameters."""

from dataclasses import dataclass, replace

from tta4sr.core.parameters import Entry, Parameter, Value, choice, decay, duration


def _kind(path: str, words: str, **parameters: Parameter) -> Entry:
    return Entry(f"tta4sr.parts.evidence.{path}", words, parameters, is_evidence=True)


def _incremental(path: str, words: str, span: float = 0.0, **parameters: Parameter) -> Entry:
    for_build = tuple(name for name in parameters if name in ("half_life", "after"))
    return replace(
        _kind(path, words, **parameters), is_incremental=True, for_build=for_build, span=span
    )


_TOGETHER = "what goes with the user's items"
_NEXT = "what tends to come next"

EVIDENCE = {
    "popularity": _incremental("popularity:Popularity", "what is popular"),
    "trend": _kind("trend:Trend", "what is rising"),
    "neighbour_trend": _kind("neighbour_trend:NeighbourTrend", "what is rising"),
    "cooccurrence": _kind("cooccurrence:Cooccurrence", _TOGETHER, decay=decay(0.5)),
    "transitions": _kind("transitions:Transitions", _NEXT, decay=decay(2.0)),
    "spectral": _kind("spectral:Spectral", _TOGETHER, decay=decay(0.5)),
    "recent": _incremental("recent:Recent", "what is popular lately", half_life=duration("7d")),
    "recent_cooccurrence": _incremental(
        "recent_cooccurrence:RecentCooccurrence",
        _TOGETHER,
        half_life=duration("30d"),
        decay=decay(0.5),
    ),
    "recent_transitions": _incremental(
        "recent_transitions:RecentTransitions", _NEXT, half_life=duration("30d"), decay=decay(2.0)
    ),
    "novelty": _incremental("novelty:Novelty", "what is new", span=1, half_life=duration("30d")),
    "repeat": _incremental(
        "repeat:Repeat",
        "what the user has had before",
        span=1,
        by=choice("place", "count", "seen"),
        decay=decay(0.5),
    ),
    "new_items": _incremental("new_items:NewItems", "what is new", span=1),
    "retire": _incremental(
        "retire:Retire", "items with no event in the last {after}", after=duration("60d")
    ),
}


@dataclass(frozen=True)
class Source:
    """A part that has tables, with the settings of its `build`. Parts that differ only in how they
    score have the same source, and share its tables."""

    name: str
    path: str
    settings: tuple[tuple[str, Value], ...] = ()
    is_incremental: bool = False

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.settings)])
