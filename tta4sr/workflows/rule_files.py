"""Applies the allow and deny lists that a command was given."""

from dataclasses import dataclass

from tta4sr.backbones.card import Catalogue
from tta4sr.ingest.id_lists import read_rule_list
from tta4sr.policy.rules import CandidateRules


@dataclass(frozen=True)
class RuleChanges:
    """What the user asks for over a policy's own rules. None leaves a rule as it is."""

    keep_seen: bool | None = None
    allow: str | None = None  # a file of item ids
    deny: str | None = None

    def applied_to(
        self, base: CandidateRules, candidates: Catalogue, force: bool = False
    ) -> CandidateRules:
        allow, deny = (
            read_rule_list(file, candidates.ids.to_pylist()) if file else None
            for file in (self.allow, self.deny)
        )
        rules = base.overridden(self.keep_seen, allow, deny)
        rules.check_ids(candidates, force)
        rules.resolve(candidates)  # refuses lists that leave no item
        return rules
