"""Users' and items' ids, which are text: converting to it, comparing spellings, and hashing."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from tta4sr.errors import InputError

# pandas turns a column of integers into floats if one is missing, and then writes 7 as 7.0.
WHOLE_FLOAT = r"^(0|-?[1-9][0-9]*)\.0+$"
# As a spreadsheet or a float writes a long number, whose last digits are gone. R's 1e+05 is exact.
ROUNDED = r"^-?([0-9][.,][0-9]+[eE]\+?[0-9]+|[0-9](E\+|e\+[1-9])[0-9]+|(9[0-9]{15}|[0-9]{17,})\.0)$"
# By the bytes in a float: from this size on, it may not hold every whole number.
EXACT_BELOW = {2: 2**8, 4: 2**24, 8: 2**53}


def plain(text: str) -> str:
    """`7` for `7.0`, and any other id as it is."""
    return re.sub(WHOLE_FLOAT, r"\1", text)


def folded(text: str) -> str:
    """The same for spellings that differ in case, Unicode form, quotes or leading zeros."""
    text = unicodedata.normalize("NFKC", text).casefold().strip(" \t\"'[]\ufeff\u200b")
    return re.sub(r"^0+(?=\d+$)", "", plain(text))


def is_sequence(given: object) -> bool:
    """Whether looping over it gives its entries, and not letters, keys or a frame's columns."""
    is_other = isinstance(given, str | bytes | Mapping) or hasattr(type(given), "columns")
    return isinstance(given, Iterable) and not is_other and getattr(given, "ndim", 1) > 0


def as_ids(given: Any, in_order: bool = False) -> tuple[str, ...]:
    """From a list, an array, a tensor or a series, of text or of whole numbers."""
    if not is_sequence(given):
        raise InputError(f"expected a list of item ids, found {_shown(given)}")
    if in_order and isinstance(given, Set) and not isinstance(given, type({}.keys())):
        raise InputError(f"a history needs an order, oldest first; found the set {_shown(given)}")
    kind = str(getattr(given, "dtype", getattr(given, "type", ""))).lower()
    if hasattr(given, "to_numpy") and kind in ("float32", "float"):
        given = np.asarray(given)  # a series would hand out its values as wider floats
    return tuple(value if type(value) is str else _as_id(value) for value in given)


def _as_id(given: Any) -> str:
    value = given.as_py() if hasattr(given, "as_py") else given
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, str | int | UUID) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return str(int(value))
    if isinstance(value, float) and value.is_integer():
        size = getattr(getattr(given, "dtype", None), "itemsize", 8)
        if abs(value) >= EXACT_BELOW[min(size, 8)]:
            raise InputError(f"a float may have rounded the id {value:.0f}; give text or integers")
        return str(int(value))
    raise InputError(f"an id must be text or a whole number, found {_shown(given)}")


def _shown(value: object) -> str:
    return " ".join(f"{value!r:.40}".split())


def hash_ids(texts: Iterable[str], salt: str = "") -> np.ndarray:
    """A 64-bit hash of each text. Stored orders and samples depend on it: never change it."""
    digests = (hashlib.blake2b(f"{salt}{text}".encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), dtype="<i8").astype(np.int64)


def draws(user_ids: Iterable[str], purpose: str, seed: int) -> np.ndarray:
    """A number in [0, 1) per user that depends on nothing but the id, the purpose and the seed."""
    return (hash_ids(user_ids, f"{purpose} {seed} ") >> 11) / 2**53 + 0.5
