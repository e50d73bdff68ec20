"""Which items may be recommended. Evaluation and serving apply the same rules."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tta4sr import limits
from tta4sr.backbones.card import Catalogue
from tta4sr.errors import InputError
from tta4sr.sequences import PAD


@dataclass(frozen=True, eq=False)
class Rules:
    keep_seen: bool = False
    allowed: np.ndarray | None = None  # a bool per item of the model; all of them if None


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


def miss_rank(items: int) -> int:
    """An excluded target's rank: past the catalogue, and past any K when the catalogue is small."""
    return max(items, limits.TOP) + 1
