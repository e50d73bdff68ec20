"""The names of kinds of event, such as `view` and `purchase`."""

import re
import zlib
from collections.abc import Iterable

import numpy as np

EMPTY = "(empty)"  # the kind of a row that names none
# Words for the opposite of interest. A `return_visit` is none, nor a `hidden_gem_click`.
_OPPOSITE = (
    r"\b(remov(e|ed|es|al)|delet(e|ed|es|ion)|refund(ed|s)?|cancel(l?ed|s|l?ation)?|hide|hid"
    r"|dislike[ds]?|dismiss(ed)?|reject(ed)?|chargeback|negative|(remove|delete)d?from\w+"
    r"|un ?(like|follow|favou?rite|fav|save|bookmark|subscribe|star|pin|wish(list)?|cart)(r?e?d|s)?"
    r"|thumbs? ?down|down ?vote[ds]?|vote[ds]? ?down|(not ?|un|dis)interest(ed)?|swipe[d]? ?left"
    r"|(do ?not|don ?t|not) ?(like|recommend|show|relevant)|skip(ped|s)?$|^block$"
    r"|(hidden|blocked)(?!.* (click|view|impression))"
    r"|return(ed|s)?(?! (visit|user|customer|to\b|policy|page)))\b"
)
_NEGATED = r"\b(not?|non|undo|free|remove|cancel) " + _OPPOSITE  # as in `undo_dislike`


def kind_key(name: str) -> str:
    """The same for names that differ only in letter case or surrounding spaces."""
    return name.strip().casefold() or EMPTY


def is_opposite(name: str) -> bool:
    """Whether the kind says that the user does not want the item."""
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    return bool(re.search(_OPPOSITE, words)) and not re.search(_NEGATED, words)


def kind_codes(names: Iterable[str]) -> np.ndarray:
    """A hash of each name, so that logs, requests and policies agree without a shared table."""
    keys = (kind_key(name).encode(errors="replace") for name in names)
    return np.array([zlib.crc32(key) >> 1 for key in keys], np.int32)
