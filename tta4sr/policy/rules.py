"""Which items may be recommended, and how events become a history. A policy is judged and served
under the same of both."""

import re
from collections.abc import Container
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tta4sr.backbones.catalogue import Catalogue
from tta4sr.core.ids import folded, plain
from tta4sr.core.sequences import PAD
from tta4sr.errors import InputError, warn
from tta4sr.ingest.options import LogOptions, Ties

SEED_RANGE = {"ge": 0, "lt": 2**31}  # which pydantic checks as policy.json is read


@dataclass(frozen=True, eq=False)
class CandidateMask:
    """CandidateRules in an engine's item numbers."""

    keep_seen: bool = False
    allowed: np.ndarray | None = None  # a bool per candidate; all of them if None

    def within(self, candidates: np.ndarray | None) -> "CandidateMask":
        """This mask, narrowed to the items at which `candidates` is true."""
        if candidates is None:
            return self
        return CandidateMask(
            self.keep_seen, candidates if self.allowed is None else candidates & self.allowed
        )


@dataclass(frozen=True)
class CandidateRules:
    """What may be recommended, in users' own item ids, as flags and policy.json give it."""

    keep_seen: bool = False
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()

    def overridden(
        self, keep_seen: bool | None, allow: tuple[str, ...] | None, deny: tuple[str, ...] | None
    ) -> "CandidateRules":
        """Further lists only ever take items out, so that none can lift a ban by accident."""
        if allow is not None and self.allow is not None:
            earlier = set(map(plain, self.allow))
            allow = tuple(item for item in allow if plain(item) in earlier)
        return CandidateRules(
            self.keep_seen if keep_seen is None else keep_seen,
            self.allow if allow is None else allow,
            tuple(dict.fromkeys([*self.deny, *(deny or ())])),
        )

    def check_ids(self, catalogue: Catalogue, force: bool = False) -> None:
        """An id that matches nothing may be a future item's, and gets a warning. One that looks
        like a misspelled candidate is refused, since the list would silently miss that item."""
        for name, ids in {"allow": self.allow or (), "deny": self.deny}.items():
            numbers = catalogue.numbers(pa.array(ids, pa.string()))
            if not (unknown := [ids[at] for at in np.flatnonzero(numbers == PAD)]):
                continue
            unlisted = np.ones(len(catalogue), bool)
            unlisted[numbers[numbers != PAD]] = False
            by_spelling = {
                folded(item): item for item in catalogue.ids.filter(unlisted).to_pylist()
            }
            for entry in () if force else unknown:
                for piece in entry, *_pieces(entry, by_spelling):
                    if meant := by_spelling.get(folded(piece)):
                        raise InputError(
                            f"{entry!r:.60} in the {name} list is no item, but {meant!r:.60} is; "
                            "give each id on its own, spelled as in the log, or use --force"
                        )
            warn(
                f"{len(unknown):,} ids in the {name} list are not among the candidates, "
                f"such as {unknown[0]!r:.60}"
            )

    def resolve(self, catalogue: Catalogue) -> CandidateMask:
        if self.allow is None and not self.deny:
            return CandidateMask(self.keep_seen)
        allowed = np.full(len(catalogue), self.allow is None)
        for ids, verdict in (self.allow or (), True), (self.deny, False):
            numbers = catalogue.numbers(pa.array(ids, pa.string()))
            allowed[numbers[numbers != PAD]] = verdict
        if not allowed.any():
            raise InputError("the allow and deny lists leave none of the model's items")
        return CandidateMask(self.keep_seen, allowed)


def _pieces(entry: str, known: Container[str]) -> list[str]:
    """The ids that one entry may have been meant to hold. Spaces part them only if all are ids."""
    words = entry.split()
    return re.split(r"[,;|\t\n]", entry) + words * all(folded(word) in known for word in words)


@dataclass(frozen=True)
class HistoryOptions:
    """Those of a log's options that decide how a user's events become a history."""

    keep_repeats: bool = False
    ties: Ties = "shuffle"
    tie_seed: int = field(default=0, metadata=SEED_RANGE)
    min_rating: float | None = None
    merge_duplicates: bool = False  # under replay, rows with one user, item and time count once

    @classmethod
    def of(cls, dataset_options: dict[str, Any]) -> Self:
        return cls(
            dataset_options["keep_repeats"],
            dataset_options["ties"],
            dataset_options["seed"],
            dataset_options["min_rating"],
            dataset_options["merge_duplicates"],
        )

    def applied_to(self, options: LogOptions) -> LogOptions:
        fields = asdict(self)
        return replace(options, seed=fields.pop("tie_seed"), **fields)
