"""policy.json: a policy with everything that it was judged under."""

from dataclasses import dataclass, replace
from typing import Any, Self

from tta4sr import storage
from tta4sr.augment.policy import Policy
from tta4sr.backbones.card import ModelCard
from tta4sr.data.options import LogOptions, Ties
from tta4sr.errors import InputError
from tta4sr.inference.rules import NamedRules

EVIDENCE = "evidence.parquet"
FORMAT = storage.Format("policy", "policy.json", 1, "`tta4sr sweep`", (EVIDENCE,))


@dataclass(frozen=True)
class HistoryRules:
    """How a user's events became a history."""

    keep_repeats: bool = False
    ties: Ties = "shuffle"
    tie_seed: int = 0

    @classmethod
    def of(cls, dataset_options: dict[str, Any]) -> Self:
        return cls(*(dataset_options[key] for key in ("keep_repeats", "ties", "seed")))

    def applied_to(self, options: LogOptions) -> LogOptions:
        return replace(options, keep_repeats=self.keep_repeats, ties=self.ties, seed=self.tie_seed)


@dataclass(frozen=True)
class StoredPolicy:
    policy: Policy
    seed: int
    rules: NamedRules
    histories: HistoryRules
    model_fingerprint: str
    evidence: str | None = None  # the index's file

    @classmethod
    def read(cls, location: str) -> Self:
        """`location` is a policy.json, or the folder that holds one."""
        if storage.exists(inside := storage.join(location, FORMAT.manifest)):
            location = inside
        content = storage.check_version(storage.read_json(location), location, FORMAT.version)
        try:
            policy, allow = Policy.parse(content["policy"]), content["candidates"]["allow"]
            rules = NamedRules(
                content["keep_seen"],
                None if allow is None else tuple(allow),
                tuple(content["candidates"]["deny"]),
            )
            histories = HistoryRules(content["keep_repeats"], content["ties"], content["tie_seed"])
            evidence = storage.join(storage.parent(location), EVIDENCE) if policy.evidence else None
            return cls(
                policy,
                int(content["seed"]),
                rules,
                histories,
                content["model_fingerprint"],
                evidence,
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"{location} is not a whole policy.json: check {error}") from error

    @classmethod
    def find(cls, given: str | None, card: ModelCard, force: bool = False) -> Self:
        """A policy.json, or policy text, which gets the rules of the model's own dataset."""
        location = storage.resolve_input(given) if given else ""
        if given and (storage.exists(location) or "/" in given or given.endswith(".json")):
            stored = cls.read(location)
            stored.check_model(card, force)
            if stored.evidence and not storage.exists(stored.evidence):
                raise InputError(f"{stored.evidence} is missing; it belongs beside policy.json")
            return stored
        policy = Policy.parse(given or "none")
        if policy.evidence:
            raise InputError(f"{policy} needs an evidence index; give the policy.json of a sweep")
        options = card.manifest["trained_on"].get("options")
        histories = HistoryRules.of(options) if options else HistoryRules()
        return cls(policy, 0, NamedRules(), histories, card.fingerprint)

    def check_model(self, card: ModelCard, force: bool) -> None:
        if card.fingerprint != self.model_fingerprint and not force:
            raise InputError(
                f"the policy was tuned for the weights {self.model_fingerprint}, and "
                f"{card.location} has {card.fingerprint}; sweep again, or use --force"
            )

    def write(self, folder: str) -> None:
        fields = {
            "policy": str(self.policy),
            "seed": self.seed,
            "model_fingerprint": self.model_fingerprint,
            "keep_repeats": self.histories.keep_repeats,
            "ties": self.histories.ties,
            "tie_seed": self.histories.tie_seed,
            "keep_seen": self.rules.keep_seen,
            "candidates": {"allow": self.rules.allow, "deny": self.rules.deny},
        }
        storage.write_manifest(folder, FORMAT, fields)
        if self.evidence and self.evidence != (target := storage.join(folder, EVIDENCE)):
            storage.copy(self.evidence, target)
