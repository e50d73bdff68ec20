"""Applies the allow and deny lists that a command was given."""

from dataclasses import dataclass

import pyarrow as pa

from tta4sr.backbones.card import Catalogue
from tta4sr.ingest.id_lists import read_rule_list
from tta4sr.policy.rules import NamedRules
from tta4sr.sequences import PAD


@dataclass(frozen=True)
class RuleChanges:
    """What the user asks for over a policy's own rules. None leaves a rule as it is."""

    keep_seen: bool | None = None
    allow: str | None = None  # a file of item ids
    deny: str | None = None

    def applied_to(self, base: NamedRules, candidates: Catalogue) -> NamedRules:
        def are_known(ids: list[str]) -> list[bool]:
            return (candidates.numbers(pa.array(ids, pa.string())) != PAD).tolist()

        allow, deny = (read_rule_list(x, are_known) if x else None for x in (self.allow, self.deny))
        rules = base.overridden(self.keep_seen, allow, deny)
        rules.warn_of_strangers(candidates, self.allow, self.deny)
        rules.resolve(candidates)  # refuses lists that leave no item
        return rules
