"""The one error that users are meant to see, and warnings."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something that the user gave cannot be used. The message is one line: cause, then remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`."""
    choices = list(known)
    close = get_close_matches(name, choices, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {name[:60]!r}; {hint}")


def warn(text: str) -> None:
    """Through `logging`, so that a program that embeds tta4sr can route or silence it."""
    logging.getLogger("tta4sr").warning(f"warning: {text}")
