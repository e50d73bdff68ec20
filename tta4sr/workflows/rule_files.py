"""Reads the allow and deny lists that a command was given."""

from dataclasses import dataclass

import pyarrow as pa

from tta4sr import storage
from tta4sr.backbones.card import Catalogue
from tta4sr.policy.rules import NamedRules
from tta4sr.sequences import PAD
from tta4sr.workflows import console


@dataclass(frozen=True)
class RuleChanges:
    """What the user asks for over a policy's own rules. None leaves a rule as it is."""

    keep_seen: bool | None = None
    allow: str | None = None  # a file of item ids
    deny: str | None = None

    def applied_to(self, base: NamedRules, candidates: Catalogue) -> NamedRules:
        lists = _read_ids(self.allow, candidates), _read_ids(self.deny, candidates)
        rules = base.overridden(self.keep_seen, *lists)
        rules.resolve(candidates)  # refuses lists that leave no item
        return rules


def _read_ids(location: str | None, candidates: Catalogue) -> tuple[str, ...] | None:
    if location is None:
        return None
    text = storage.read_text(storage.resolve_input(location))
    ids = tuple(dict.fromkeys(filter(None, map(str.strip, text.splitlines()))))
    numbers = candidates.numbers(pa.array(ids, pa.string()))
    if strangers := [item for item, number in zip(ids, numbers, strict=True) if number == PAD]:
        example = f"such as {strangers[0]!r:.60}"
        console.warn(
            f"{len(strangers):,} ids in {location} are not among the candidates, {example}"
        )
    return ids
