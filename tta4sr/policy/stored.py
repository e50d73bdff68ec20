"""policy.json: a policy with everything that it was judged under."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Self, get_args

import pyarrow as pa

from tta4sr import storage
from tta4sr.answers.table_file import ANSWERS_FILE
from tta4sr.backbones.card import ModelCard
from tta4sr.durations import parse_duration
from tta4sr.errors import InputError, warn
from tta4sr.ingest.options import Ties
from tta4sr.own_code import code_hashes
from tta4sr.policy.abilities import Abilities
from tta4sr.policy.rules import HistoryRules, NamedRules
from tta4sr.policy.text import Policy

INDEX_FILE = "evidence.parquet"
HAS_EVENTS = "candidates/has_events"  # a column of it, under replay
FORMAT = storage.Format("policy", "policy.json", 2, "`tta4sr sweep`", (INDEX_FILE, ANSWERS_FILE))


def _is_text(value: Any) -> bool:
    return type(value) is str and not re.search("[\ud800-\udfff]", value)  # JSON allows halves


def _is_ids(value: Any) -> bool:
    return type(value) is list and all(map(_is_text, value))


def _is_duration(value: Any) -> bool:
    return type(value) is str and bool(parse_duration(value))


# People edit this file, and "false" or a lone id must not pass for something else.
_FIELDS: dict[str, Callable[[Any], bool]] = {
    "policy": _is_text,
    "seed": lambda value: type(value) is int and 0 <= value < 2**31,
    "model_fingerprint": lambda value: type(value) is str,
    "evidence_sha256": lambda value: value is None or type(value) is str,
    "keep_repeats": lambda value: type(value) is bool,
    "ties": lambda value: value in get_args(Ties),
    "tie_seed": lambda value: type(value) is int and 0 <= value < 2**31,
    "min_rating": lambda value: (
        value is None or (type(value) in (int, float) and abs(value) < 1e300)
    ),
    "keep_seen": lambda value: type(value) is bool,
    "allow": lambda value: value is None or _is_ids(value),
    "deny": _is_ids,
    "code": lambda value: type(value) is dict and _is_ids([*value, *value.values()]),
    "merge_duplicates": lambda value: type(value) is bool,
    "evidence_until": lambda value: value is None or (type(value) is int and abs(value) < 2**63),
    "replay": lambda value: (
        value is None
        or (
            type(value) is dict
            and value.keys() == {"refresh_every", "longest_lag", "lags"}
            and type(value["lags"]) is dict
            and all(map(_is_duration, [value["refresh_every"], value["longest_lag"]]))
        )
    ),
}
_SINCE_VERSION_2: dict[str, Any] = {
    "merge_duplicates": False,
    "evidence_until": None,
    "replay": None,
    "code": {},
}


@dataclass(frozen=True)
class ReplayTerms:
    """How fresh a policy's evidence was when it was judged, each as the text of a duration."""

    refresh_every: str
    longest_lag: str  # the same, unless the evidence was never refreshed
    lags: dict[str, str]  # of the kinds that were rebuilt less often


@dataclass(frozen=True)
class StoredPolicy:
    policy: Policy
    seed: int
    rules: NamedRules
    histories: HistoryRules
    model_fingerprint: str
    index_file: str | None = None  # if the policy uses evidence
    evidence_sha256: str | None = field(default=None, compare=False)  # as policy.json has it
    evidence_until: int | None = field(default=None, compare=False)  # the index's moment
    replay: ReplayTerms | None = None  # if it was judged by a replay
    answers_file: str | None = field(default=None, compare=False)  # if its tables are on file
    code: dict[str, str] = field(default_factory=dict, compare=False)  # own part -> its hash

    @classmethod
    def read(cls, location: str) -> Self:
        """`location` is a policy.json, or the folder that holds one."""
        location = policy_file(location)
        content = storage.check_version(storage.read_json(location), location, FORMAT.version)
        fields = _SINCE_VERSION_2 | _flattened(content, location)
        for key, fits in _FIELDS.items():
            if key not in fields or not fits(fields[key]):
                raise InputError(f"{location} is not a whole policy.json: check {key!r}")
        allow = None if fields["allow"] is None else tuple(fields["allow"])
        policy = Policy.parse(fields["policy"])
        answers = storage.join(storage.parent(location), ANSWERS_FILE)
        return cls(
            policy,
            fields["seed"],
            NamedRules(fields["keep_seen"], allow, tuple(fields["deny"])),
            HistoryRules(*(fields[key] for key in asdict(HistoryRules()))),
            fields["model_fingerprint"],
            storage.join(storage.parent(location), INDEX_FILE) if policy.evidence else None,
            fields["evidence_sha256"],
            fields["evidence_until"],
            fields["replay"] and ReplayTerms(**fields["replay"]),
            answers if policy.answer_sources and storage.exists(answers) else None,
            fields["code"],
        )

    @classmethod
    def find(cls, given: str | None, card: ModelCard, force: bool = False) -> Self:
        """A policy.json, or policy text, which gets the rules of the model's own dataset."""
        if given and _names_a_file(given):
            stored = cls.read(storage.resolve_input(given))
            stored.policy.check_needs_no_labels()
            stored.check_model(card, force)
            stored.check_index()
            return stored
        policy = Policy.parse(given or "none")
        policy.check_needs_no_labels()
        Abilities.of(card).check(policy.parts)
        if policy.evidence:
            raise InputError(f"{policy} needs an evidence index; give the policy.json of a sweep")
        options = card.manifest["trained_on"].get("options")
        histories = HistoryRules.of(options) if options else HistoryRules()
        return cls(policy, 0, NamedRules(), histories, card.fingerprint)

    def check_model(self, card: ModelCard, force: bool) -> None:
        """Raise unless the model, and the code of the policy's own parts, are those judged."""
        Abilities.of(card).check(self.policy.parts)
        if force:
            return
        remedy = "sweep again, or use --force"
        edited = [
            name
            for name, current in code_hashes(part.name for part in self.policy.parts).items()
            if self.code.get(name, current) != current
        ]
        is_edited_since_import = card.fingerprint != card.manifest["fingerprint"]
        if is_edited_since_import and card.fingerprint != self.model_fingerprint:
            edited.append(card.manifest["backbone"])
        if edited:
            raise InputError(
                f"the code of {edited[0]} changed since the policy was tuned; {remedy}"
            )
        if card.fingerprint != self.model_fingerprint:
            raise InputError(
                f"the policy was tuned for the weights {self.model_fingerprint}, and "
                f"{card.location} has {card.fingerprint}; {remedy}"
            )

    def check_index(self) -> None:
        """Call it again once the index has been read, in case a `refresh` came in between."""
        if self.index_file and not storage.exists(self.index_file):
            raise InputError(f"{self.index_file} is missing; it belongs beside policy.json")
        if self.index_file and storage.sha256(self.index_file) != self.evidence_sha256:
            raise InputError(
                f"{self.index_file} is not the index of the policy.json beside it; "
                "restore it, or rebuild it with `tta4sr refresh`"
            )

    def items_with_events(self) -> pa.Array | None:
        """The candidates of a policy that was judged by replay. None means the model's items."""
        if not (self.replay and self.index_file):
            return None
        ids, has_events = storage.read_table(self.index_file, ["item_id", HAS_EVENTS]).columns
        return ids.filter(has_events).combine_chunks()

    def write(self, folder: str) -> None:
        fields: dict[str, Any] = {
            "policy": str(self.policy),
            "seed": self.seed,
            "model_fingerprint": self.model_fingerprint,
            "evidence_sha256": self.index_file and storage.sha256(self.index_file),
            **asdict(self.histories),
            "keep_seen": self.rules.keep_seen,
            "candidates": {"allow": self.rules.allow, "deny": self.rules.deny},
            "evidence_until": self.evidence_until,
            "replay": self.replay and asdict(self.replay),
        }
        if self.code:
            fields["code"] = self.code
        elif not self.replay:
            fields["format_version"] = 1  # earlier releases can ignore the other fields
        storage.write_manifest(folder, FORMAT, fields)
        for file, name in (self.index_file, INDEX_FILE), (self.answers_file, ANSWERS_FILE):
            if file and file != (target := storage.join(folder, name)):
                storage.copy(file, target)


def _flattened(content: dict[str, Any], location: str) -> dict[str, Any]:
    """The fields, with those of `candidates` among them. No hand-written rule may pass unseen."""
    lists = content.pop("candidates", None) or {}
    if not isinstance(lists, dict):
        raise InputError(f"{location}: 'candidates' must hold the keys 'allow' and 'deny'")
    for key in sorted(content.keys() & lists.keys()):
        if content[key] != lists[key]:
            raise InputError(
                f"{location} has {key!r:.60} both at the top and in 'candidates'; keep only one"
            )
    for key in sorted((content | lists).keys() - {"kind", "format_version", *_FIELDS}):
        warn(f"{location}: the key {key!r:.60} is unknown, and has no effect")
    return content | lists


def policy_file(location: str) -> str:
    """The policy.json in this folder, or else `location` itself."""
    return inside if storage.exists(inside := storage.join(location, FORMAT.manifest)) else location


def policy_inputs(given: str | None, beside: storage.Format) -> list[str]:
    """The files that a --policy stands for, and those of `beside` in its folder. Text has none."""
    if not (given and _names_a_file(given)):
        return []
    folder = storage.parent(file := policy_file(storage.resolve_input(given)))
    names = *FORMAT.entries, *beside.files_in(folder)
    return [file, *(storage.join(folder, name) for name in names)]


def _names_a_file(given: str) -> bool:
    if "/" in given or given.endswith(".json"):
        return True
    if "=" in given:  # policy text can be too long for a path
        return False
    return storage.exists(storage.join(storage.resolve_input(given), FORMAT.manifest))
