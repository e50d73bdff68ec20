"""The parts that score from the model's one-item answers, and their parameters."""

from tta4sr.core.parameters import Entry, Parameter, choice, decay, number


def _kind(path: str, words: str, **parameters: Parameter) -> Entry:
    for_build = ("of",) if "of" in parameters else ()
    return Entry(
        f"tta4sr.parts.model_tables.{path}", words, parameters, is_answer=True, for_build=for_build
    )


_ALIKE = "what the model holds to be like the user's items"

ANSWERS = {
    "forward": _kind("mixtures:Forward", "each of the latest 20 items alone", decay=decay(2.0)),
    "backward": _kind("mixtures:Backward", "each candidate alone", decay=decay(0.5)),
    "similar": _kind("mixtures:Similar", _ALIKE, decay=decay(0.5)),
    "cosine": _kind(
        "cosine:Cosine",
        _ALIKE,
        of=choice("embedding", "state"),
        decay=decay(0.5),
        whiten=number(0.0, 0, 1),
    ),
    "prior": _kind(
        "prior:Prior",
        "a correction for what the model favours for everyone",
        of=choice("probability", "logit", "norm", "normaliser", "itself"),
    ),
}

# These average the model's answers over one-item views, so they are TTA. The others are not.
AUGMENTING = frozenset({"forward", "backward"})
