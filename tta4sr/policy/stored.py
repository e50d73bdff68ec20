"""A policy with everything that it was judged under, as policy.json and its folder hold it."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import pyarrow as pa

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.plugins import code_hashes
from tta4sr.data.log_profile import LogProfile
from tta4sr.errors import InputError
from tta4sr.ingest.options import LogOptions, user_hash
from tta4sr.parts.model_tables.table_file import ANSWERS_FILE
from tta4sr.parts.registry import Source
from tta4sr.policy.abilities import Abilities
from tta4sr.policy.rules import CandidateRules, HistoryOptions
from tta4sr.policy.schema import READING, PolicyFile
from tta4sr.policy.text import Part, Policy

INDEX_FILE = "evidence.parquet"
HAS_EVENTS = "candidates/has_events"  # a column of it, under replay
FORMAT = storage.Format("policy", "policy.json", 3, "`tta4sr sweep`", (INDEX_FILE, ANSWERS_FILE))


@dataclass(frozen=True)
class ReplayTerms:
    """When a policy's evidence was refreshed while it was judged. Durations are text."""

    refresh_every: str
    longest_lag: str  # the same, unless the evidence was never refreshed
    lags: dict[str, str]  # of the kinds that were rebuilt less often
    first_refresh: int | None = None  # the others follow at whole multiples of `refresh_every`


@dataclass(frozen=True)
class Nightly:
    """What does best for lists that are made at a refresh, and miss the user's later events."""

    policy: Policy
    keep_seen: bool


@dataclass(frozen=True)
class StoredPolicy:
    policy: Policy
    seed: int
    rules: CandidateRules
    histories: HistoryOptions
    model_fingerprint: str
    index_file: str | None = None  # if it has evidence, or `only_logged_items`
    evidence_sha256: str | None = field(default=None, compare=False)  # as policy.json has it
    evidence_until: int | None = field(default=None, compare=False)  # the index's moment
    replay: ReplayTerms | None = None  # if it was judged by a replay
    answers_file: str | None = field(default=None, compare=False)  # if its tables are on file
    code: dict[str, str] = field(default_factory=dict, compare=False)  # own part -> its hash
    nightly: Nightly | None = None  # if that differs from `policy`
    only_logged_items: bool = False  # the model may know items that the replay never offered
    reading: LogOptions = field(default_factory=LogOptions)
    judged_log: dict[str, Any] | None = None  # the summary of the sweep's log
    last_log: LogProfile | None = field(default=None, compare=False)  # the latest that it counted
    is_refreshed: bool = field(default=False, compare=False)  # or else that log is the sweep's

    @classmethod
    def read(cls, location: str) -> Self:
        """`location` is a policy.json, or the folder that holds one."""
        location = policy_file(location)
        file = PolicyFile.checked(storage.read_manifest_file(location, FORMAT), location)
        nightly = None
        # Someone who writes another policy into the file wants it for the nightly lists too.
        if file.nightly and file.nightly.in_place_of == file.policy:
            nightly = Nightly(Policy.parse(file.nightly.policy), file.nightly.keep_seen)
        stored = cls(
            Policy.parse(file.policy),
            file.seed,
            CandidateRules(file.keep_seen, file.allow, file.deny),
            HistoryOptions(**file.model_dump(include=set(asdict(HistoryOptions())))),
            file.model_fingerprint,
            evidence_sha256=file.evidence_sha256,
            evidence_until=file.evidence_until,
            replay=ReplayTerms(**dict(file.replay)) if file.replay else None,
            code=file.code,
            nightly=nightly,
            only_logged_items=file.only_logged_items,
            reading=LogOptions(**dict(file.reading or {})),
            judged_log=dict(file.judged_log) if file.judged_log else None,
            last_log=LogProfile.from_json(file.last_log.model_dump()) if file.last_log else None,
            is_refreshed=file.is_refreshed,
        )
        index, answers = (storage.join(storage.parent(location), name) for name in FORMAT.entries)
        has_answers = stored.model_table_sources and storage.exists(answers)
        return replace(
            stored,
            index_file=index if stored.needs_index else None,
            answers_file=answers if has_answers else None,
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
        options = card.manifest["trained_on"]["options"]
        histories = HistoryOptions.of(options) if options else HistoryOptions()
        reading = reading_of(options) if options else LogOptions()
        rules = CandidateRules(bool(card.keep_seen))
        return cls(policy, 0, rules, histories, card.fingerprint, reading=reading)

    @classmethod
    def snapshot(
        cls, given: str | None, card: ModelCard, force: bool, folder: str
    ) -> "StoredPolicy":
        """As `find`, with its tables copied into `folder`, where no `refresh` replaces them."""

        def copied(source: str | None) -> StoredPolicy:
            stored = cls.find(source, card, force).with_tables_in(folder)
            stored.check_index()
            return stored

        return storage.read_whole(given, FORMAT, copied)

    def with_tables_in(self, folder: str) -> Self:
        def copied(file: str | None, name: str) -> str | None:
            if file and file != storage.join(folder, name):
                storage.copy(file, storage.join(folder, name))
            return file and storage.join(folder, name)

        answers = None
        with suppress(InputError, OSError):  # they are a cache, and can be computed again
            answers = copied(self.answers_file, ANSWERS_FILE)
        return replace(self, index_file=copied(self.index_file, INDEX_FILE), answers_file=answers)

    @property
    def parts(self) -> tuple[Part, ...]:
        """Its own, and those for nightly lists."""
        return self.policy.parts + (self.nightly.policy.parts if self.nightly else ())

    @property
    def sources(self) -> list[Source]:
        return Policy(self.parts).sources

    @property
    def model_table_sources(self) -> list[Source]:
        return Policy(self.parts).model_table_sources

    @property
    def needs_index(self) -> bool:
        return bool(self.sources) or self.only_logged_items

    @property
    def sweep(self) -> str:
        """The same for all policies that were judged on one log and model, refreshed or not."""
        return storage.digest([self.model_fingerprint, self.judged_log])

    def for_nightly_lists(self) -> Self:
        if not self.nightly:
            return self
        rules = replace(self.rules, keep_seen=self.nightly.keep_seen)
        return replace(self, policy=self.nightly.policy, rules=rules, nightly=None)

    def check_model(self, card: ModelCard, force: bool) -> None:
        """Raise unless the model, and the code of the policy's own parts, are those judged."""
        Abilities.of(card).check(self.parts)
        if force:
            return
        remedy = "sweep again, or use --force"
        edited = [
            name
            for name, current in code_hashes(part.name for part in self.parts).items()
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
            "nightly": self.nightly
            and {
                "policy": str(self.nightly.policy),
                "keep_seen": self.nightly.keep_seen,
                "in_place_of": str(self.policy),
            },
            "only_logged_items": self.only_logged_items,
            "code": self.code,
            "reading": {name: getattr(self.reading, name) for name in READING},
            "judged_log": self.judged_log,
            "is_refreshed": self.is_refreshed,
            "last_log": self.last_log and self.last_log.to_json(),
        }
        storage.write_manifest(folder, FORMAT, fields)
        self.with_tables_in(folder)


def reading_of(dataset_options: dict[str, Any]) -> LogOptions:
    """How a dataset's log was read. A format or a time column that was detected is left to be
    detected again, since a detected date is joined with its time of day and a named one is not."""
    options = {name: dataset_options[name] for name in READING if name in dataset_options}
    options["drop_user_hashes"] = tuple(map(user_hash, dataset_options["drop_user"]))
    detected = dataset_options["detected"]
    return LogOptions(**{name: value for name, value in options.items() if name not in detected})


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
