"""Compares an imported model's top-k lists with those of the system that it came from."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tta4sr import limits, storage
from tta4sr.backbones.card import Catalogue
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.errors import InputError
from tta4sr.inference.engine import Engine
from tta4sr.policy.rules import CandidateMask

_NEAR_TIE = 1e-4  # relative to a list's largest score, since two systems round differently
_EXTRA_PLACES = 20  # past a list's end, where an item may tie with its last


@dataclass(frozen=True)
class ReferenceLists:
    lines: np.ndarray
    histories: Sequences
    tops: Sequences

    @classmethod
    def read(cls, location: str, catalogue: Catalogue) -> Self:
        """JSON Lines of {"history": [ids, oldest first], "top": [ids, best first]}."""
        numbered = enumerate(storage.read_bytes(location).splitlines(), 1)
        texts = {number: text for number, text in numbered if text.strip()}
        if not 1 <= len(texts) <= limits.VERIFY_LISTS:
            raise InputError(f"{location} must hold 1 to {limits.VERIFY_LISTS:,} lists")
        pairs = [_parse(text, f"{location}, line {number}") for number, text in texts.items()]
        lines, columns = np.array(list(texts)), []
        for lists in zip(*pairs, strict=True):
            ids = [str(item) for row in lists for item in row]
            numbers = catalogue.numbers(pa.array(ids))
            column = Sequences.from_lengths(numbers, [len(row) for row in lists])
            if len(unknown := np.flatnonzero(numbers == PAD)):
                raise InputError(
                    f"{location}, line {lines[column.owners[unknown[0]]]}: the model has no item "
                    f"{ids[unknown[0]][:40]!r}; use item ids, and leave padding out"
                )
            columns.append(column)
        return cls(lines, *columns)


def _parse(text: bytes, where: str) -> tuple[list, list]:
    try:
        row = json.loads(text)
        history, top = row["history"], row["top"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f'{where} is not JSON like {{"history": [...], "top": [...]}}') from error
    for name, ids, limit in ("history", history, limits.HISTORY_LENGTH), ("top", top, limits.TOP):
        if not (isinstance(ids, list) and 1 <= len(ids) <= limit):
            raise InputError(f"{where}: {name} must be a list of 1 to {limit:,} item ids")
    return history, top


def differing_lines(engine: Engine, lists: ReferenceLists) -> np.ndarray:
    """The lines whose list is not the model's own, up to the order of near-ties."""
    tops, histories = lists.tops.to_lists(), lists.histories.to_lists()
    # Either the system leaves seen items out, or leaving them out changes none of these lists.
    keep_seen = any(set(top) & set(seen) for top, seen in zip(tops, histories, strict=True))
    k = int(lists.tops.lengths.max()) + _EXTRA_PLACES
    items, scores = engine.top(lists.histories, k, rules=CandidateMask(keep_seen=keep_seen))
    return lists.lines[[not _agrees(*row) for row in zip(tops, items, scores, strict=True)]]


def _agrees(theirs: list[int], ours: np.ndarray, scores: np.ndarray) -> bool:
    score_of = dict(zip(ours.tolist(), scores.tolist(), strict=True))
    if len(set(theirs) & score_of.keys()) < len(theirs):
        return False
    best = scores[: len(theirs)]
    gaps = best - [score_of[item] for item in theirs]
    return bool(np.abs(gaps).max() <= _NEAR_TIE * np.abs(best).max())
