"""Hashes of users' and items' ids that are the same in every process and release."""

import hashlib
from collections.abc import Iterable

import numpy as np


def hash_ids(texts: Iterable[str], salt: str = "") -> np.ndarray:
    """A 64-bit hash of each text."""
    digests = (hashlib.blake2b(f"{salt}{text}".encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), dtype="<i8").astype(np.int64)


def draws(user_ids: Iterable[str], purpose: str, seed: int) -> np.ndarray:
    """A number in [0, 1) per user that depends on nothing but the id, the purpose and the seed."""
    return (hash_ids(user_ids, f"{purpose} {seed} ") >> 11) / 2**53 + 0.5
