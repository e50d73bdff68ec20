"""The k-core: the largest part of a log in which every user and every item has k events."""

from bisect import bisect_left

import numpy as np

from tta4sr.errors import InputError


def in_core(users: np.ndarray, items: np.ndarray, k: int) -> tuple[np.ndarray, dict[str, int]]:
    """Which events stay, and how many went because of their user or their item.

    Dropping a user can make an item rare, and the reverse, so go on until nothing changes.
    """
    codes = {"user": users, "item": items}
    counts = {role: np.bincount(values) for role, values in codes.items()}
    kept = np.ones(len(users), bool)
    dropped = {"rare_user": 0, "rare_item": 0}
    is_settled = False
    while not is_settled:
        is_settled = True
        for role in codes:
            rare = (counts[role] > 0) & (counts[role] < k)
            if rare.any():
                is_settled = False
                rows = np.flatnonzero(rare[codes[role]] & kept)
                kept[rows] = False
                dropped[f"rare_{role}"] += len(rows)
                for side in codes:
                    np.subtract.at(counts[side], codes[side][rows], 1)
    return kept, dropped


def check_sequences(users: np.ndarray, of: str) -> None:
    if np.bincount(users).max() < 2:
        raise InputError(
            f"{of}: every user has only one event, repeats aside, so there is no next one to "
            "predict; give --user a column that stays the same over a person's or session's events"
        )


def check_not_empty(
    kept: np.ndarray, users: np.ndarray, items: np.ndarray, k: int, of: str
) -> None:
    if kept.any():
        return
    check_sequences(users, of)
    tried = range(1, min(k, len(users) + 1))
    largest = bisect_left(tried, True, key=lambda less: not in_core(users, items, less)[0].any())
    core, _ = in_core(users, items, largest)
    raise InputError(
        f"{of}: nothing is left when every user and item needs {k} events; "
        f"--min-count {largest} is the highest that leaves data ({len(np.unique(users[core])):,} "
        f"users, {len(np.unique(items[core])):,} items, {core.sum():,} rows)"
    )
