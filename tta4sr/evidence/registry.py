"""The kinds of evidence that a policy can name, and their parameters."""

from dataclasses import dataclass

from tta4sr.parameters import Entry, Parameter, Value, decay


def _kind(path: str, **parameters: Parameter) -> Entry:
    return Entry(f"tta4sr.evidence.{path}", parameters, is_evidence=True)


EVIDENCE = {
    "popularity": _kind("popularity:Popularity"),
    "trend": _kind("trend:Trend"),
    "cooccurrence": _kind("cooccurrence:Cooccurrence", decay=decay(0.5)),
    "transitions": _kind("transitions:Transitions", decay=decay(2.0)),
    "spectral": _kind("spectral:Spectral", decay=decay(0.5)),
}


@dataclass(frozen=True)
class Source:
    """A kind of evidence with the settings of its `build`. Parts that differ only in how they
    score have the same source, and share its tables."""

    name: str
    path: str
    settings: tuple[tuple[str, Value], ...] = ()

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.settings)])
