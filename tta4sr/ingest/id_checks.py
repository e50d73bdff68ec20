"""Finds ids that an export has damaged, or that stand for no one."""

import numpy as np
import polars as pl

from tta4sr.core.ids import ROUNDED, WHOLE_FLOAT
from tta4sr.errors import InputError, warn
from tta4sr.ingest.columns import ONE_PER_ROW
from tta4sr.ingest.files import quoted

# What an export writes where it has no user.
PLACEHOLDERS = "null", "none", "nan", "\\n", "-1", "n/a", "<na>", "undefined"
_LARGE_SHARE, _TIMES_THE_MEDIAN = 0.05, 5  # both, for a user's rows to stand out
_FRACTION = r"^-?\d+\.\d*[1-9]\d*$"
_LIST = r"^\[[^\]]*\]$|^[{(][^)]*,.*[})]$"
_SEVERAL_IDS = r"^([^\s,;|]*\d[^\s,;|]*[\s,;|]+)+[^\s,;|]*\d[^\s,;|]*$|^[^\s,]+(,[^\s,]+){2,}$"


def plainly_spelled(ids: pl.Series) -> pl.Series:
    """`7.0` as `7`, unless an id such as `7.5` shows that the point belongs to the ids."""
    if ids.str.contains(f"{_FRACTION}|{ROUNDED}").any():  # `check_ids` refuses the rounded
        return ids
    return ids.str.replace(WHOLE_FLOAT, "${1}")


def check_ids(ids: pl.Series, role: str, location: str) -> None:
    """`ids` are distinct."""
    for rounded in ids.filter(ids.str.contains(ROUNDED)).head(1):
        raise InputError(
            f"{location}: a spreadsheet or a float has rounded {role} ids such as "
            f"{quoted(rounded)}; export the ids as text"
        )
    plain = ids.str.replace(WHOLE_FLOAT, "${1}")
    for twice in plain.filter(plain.is_duplicated()).head(1):
        warn(f"{location}: {twice} and {twice}.0 were read as two {role}s; export the ids as text")
    if role != "item":
        return
    lists, several = (ids.filter(ids.str.contains(pattern)) for pattern in (_LIST, _SEVERAL_IDS))
    pieces = several.str.extract_all(r"[^\s,;|]+").explode()
    are_mostly_several = len(several) > len(ids) / 2
    if are_mostly_several and pieces.is_in(ids.implode()).sum() > len(pieces) / 2:
        lists = several  # their pieces are items of the log too, so these are baskets
    if len(lists) > len(ids) / 2:
        example = quoted(lists[0])
        raise InputError(f"{location}: the item cells hold lists, such as {example}; {ONE_PER_ROW}")
    for item in (several if are_mostly_several else lists).head(1):
        warn(f"{location}: {quoted(item)} was read as one item id; if it is a list, {ONE_PER_ROW}")


def warn_of_heavy_users(users: np.ndarray, ids: pl.Series, location: str) -> None:
    """`users` has each row's position in `ids`."""
    rows = np.bincount(users, minlength=len(ids))
    typical = np.quantile(rows[rows > 0], 0.5, method="lower")
    least = max(_LARGE_SHARE * len(users), _TIMES_THE_MEDIAN * typical)
    for user in np.flatnonzero(rows >= least).tolist():
        warn(
            f"{location}: the user {quoted(ids[user])} has {rows[user] / len(users):.0%} of the "
            "rows; if that is no single person, leave the rows out with --drop-user"
        )
