"""The kinds of evidence that a policy can name, and their parameters."""

from dataclasses import dataclass, replace

from tta4sr.parameters import Entry, Parameter, Value, choice, decay, duration


def _kind(path: str, **parameters: Parameter) -> Entry:
    return Entry(f"tta4sr.evidence.{path}", parameters, is_evidence=True)


def _incremental(path: str, **parameters: Parameter) -> Entry:
    for_build = ("half_life",) if "half_life" in parameters else ()
    return replace(_kind(path, **parameters), is_incremental=True, for_build=for_build)


EVIDENCE = {
    "popularity": _incremental("popularity:Popularity"),
    "trend": _kind("trend:Trend"),
    "cooccurrence": _kind("cooccurrence:Cooccurrence", decay=decay(0.5)),
    "transitions": _kind("transitions:Transitions", decay=decay(2.0)),
    "spectral": _kind("spectral:Spectral", decay=decay(0.5)),
    "recent": _incremental("recent:Recent", half_life=duration("7d")),
    "recent_cooccurrence": _incremental(
        "recent_cooccurrence:RecentCooccurrence", half_life=duration("30d"), decay=decay(0.5)
    ),
    "recent_transitions": _incremental(
        "recent_transitions:RecentTransitions", half_life=duration("30d"), decay=decay(2.0)
    ),
    "novelty": _incremental("novelty:Novelty", half_life=duration("30d")),
    "repeat": _incremental("repeat:Repeat", by=choice("place", "count", "seen"), decay=decay(0.5)),
    "new_items": _incremental("new_items:NewItems"),
}


@dataclass(frozen=True)
class Source:
    """A kind of evidence with the settings of its `build`. Parts that differ only in how they
    score have the same source, and share its tables."""

    name: str
    path: str
    settings: tuple[tuple[str, Value], ...] = ()
    is_incremental: bool = False

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.settings)])
