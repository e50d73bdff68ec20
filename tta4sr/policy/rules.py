"""The rules that a policy is judged and served under: which items may be recommended, and how
events become a history."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tta4sr.backbones.card import Catalogue
from tta4sr.errors import InputError, warn
from tta4sr.ingest.options import LogOptions, Ties
from tta4sr.sequences import PAD


@dataclass(frozen=True, eq=False)
class Rules:
    """The rules in an engine's item numbers."""

    keep_seen: bool = False
    allowed: np.ndarray | None = None  # a bool per candidate; all of them if None

    def within(self, candidates: np.ndarray | None) -> "Rules":
        """These rules, for only the items at which `candidates` is true."""
        if candidates is None:
            return self
        return Rules(
            self.keep_seen, candidates if self.allowed is None else candidates & self.allowed
        )


@dataclass(frozen=True)
class NamedRules:
    """The rules in users' own item ids, as flags give them and policy.json keeps them."""

    keep_seen: bool = False
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()

    def overridden(
        self, keep_seen: bool | None, allow: tuple[str, ...] | None, deny: tuple[str, ...] | None
    ) -> "NamedRules":
        return NamedRules(
            self.keep_seen if keep_seen is None else keep_seen,
            self.allow if allow is None else allow,
            self.deny if deny is None else deny,
        )

    def warn_of_strangers(self, catalogue: Catalogue, *files: str | None) -> None:
        """Of ids that match nothing. `files` are those that the two lists came from, if any."""
        lists = {"the allow list": self.allow or (), "the deny list": self.deny}
        for (name, ids), file in zip_longest(lists.items(), files):
            numbers = catalogue.numbers(pa.array(ids, pa.string()))
            if len(strangers := np.flatnonzero(numbers == PAD)):
                warn(
                    f"{len(strangers):,} ids in {file or name} are not among the "
                    f"candidates, such as {ids[strangers[0]]!r:.60}"
                )

    def resolve(self, catalogue: Catalogue) -> Rules:
        if self.allow is None and not self.deny:
            return Rules(self.keep_seen)
        allowed = np.full(len(catalogue), self.allow is None)
        for ids, verdict in (self.allow or (), True), (self.deny, False):
            numbers = catalogue.numbers(pa.array(ids, pa.string()))
            allowed[numbers[numbers != PAD]] = verdict
        if not allowed.any():
            raise InputError("the allow and deny lists leave none of the model's items")
        return Rules(self.keep_seen, allowed)


@dataclass(frozen=True)
class HistoryRules:
    """How a user's events became a history."""

    keep_repeats: bool = False
    ties: Ties = "shuffle"
    tie_seed: int = 0
    min_rating: float | None = None
    merge_duplicates: bool = False  # under replay, rows with one user, item and time count once

    @classmethod
    def of(cls, dataset_options: dict[str, Any]) -> Self:
        names = "keep_repeats", "ties", "seed", "min_rating"
        merges = dataset_options.get("merge_duplicates", False)  # version 1 lacks it
        return replace(cls(*(dataset_options[name] for name in names)), merge_duplicates=merges)

    def applied_to(self, options: LogOptions) -> LogOptions:
        options = replace(options, ties=self.ties, seed=self.tie_seed)
        return replace(
            options, keep_repeats=self.keep_repeats, merge_duplicates=self.merge_duplicates
        )
