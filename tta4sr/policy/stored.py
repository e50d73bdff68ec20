"""A policy with everything that it was judged under: its policy.json, and the tables beside it."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import pyarrow as pa

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.plugins import code_hashes
from tta4sr.data.dataset import ITEM_TABLE_SCHEMA
from tta4sr.data.protocol import Protocol
from tta4sr.errors import InputError
from tta4sr.ingest.options import LogOptions, user_hash
from tta4sr.parts.model_tables.table_file import ANSWERS_FILE
from tta4sr.parts.registry import SCOPES, Source
from tta4sr.policy.abilities import Abilities
from tta4sr.policy.rules import CandidateRules, HistoryOptions
from tta4sr.policy.schema import READING, PolicyFile
from tta4sr.policy.text import Part, Policy

INDEX_FILE = "evidence.parquet"
HAS_EVENTS = "candidates/has_events"  # a column of it, under replay
ITEM_TABLE = "item_table.parquet"  # not items.parquet, which may be the user's own
ADAPTED_FILES = {scope: f"adapted-{scope}.safetensors" for scope in SCOPES}
_TABLES = INDEX_FILE, ANSWERS_FILE, ITEM_TABLE
FORMAT = storage.Format(
    "policy", "policy.json", 5, "`tta4sr sweep`", (*_TABLES, *ADAPTED_FILES.values())
)


@dataclass(frozen=True)
class StoredPolicy(PolicyFile):
    index_file: str | None = None  # if it has evidence, or `only_logged_items`
    answers_file: str | None = field(default=None, compare=False)  # if its tables are on file
    item_table: str | None = field(default=None, compare=False)  # if any item has a row

    @classmethod
    def read(cls, location: str) -> Self:
        """`location` is a policy.json, or the folder that holds one."""
        location = policy_file(location)
        content = storage.read_manifest_file(location, FORMAT)
        stored = cls(**vars(PolicyFile.from_json(content, location)))
        # Someone who writes another policy into the file wants it for all requests.
        if stored.nightly and stored.nightly.in_place_of != stored.policy:
            stored = replace(stored, nightly=None)
        fallbacks = (one for one in stored.fallbacks if one.in_place_of == stored.policy)
        stored = replace(stored, fallbacks=tuple(fallbacks))
        index, answers, items = (storage.join(storage.parent(location), name) for name in _TABLES)
        has_answers = stored.model_table_sources and storage.exists(answers)
        return replace(
            stored,
            index_file=index if stored.needs_index else None,
            answers_file=answers if has_answers else None,
            item_table=items if storage.exists(items) else None,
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
        if policy.reads_log:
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
        """As `find`, with the tables that it scores from in `folder`, safe from a `refresh`."""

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
        for file in self.adapted_files.values():
            copied(file, storage.name(file))
        index, items = copied(self.index_file, INDEX_FILE), copied(self.item_table, ITEM_TABLE)
        return replace(self, index_file=index, answers_file=answers, item_table=items)

    @property
    def protocol(self) -> Protocol:
        """The one that it was judged under."""
        return Protocol(self.replay is not None)

    @property
    def parts(self) -> tuple[Part, ...]:
        """Its own, and those of its variants."""
        variants = filter(None, [self.nightly, *self.fallbacks])
        return (*self.policy.parts, *(part for one in variants for part in one.policy.parts))

    @property
    def sources(self) -> list[Source]:
        return Policy(self.parts).sources

    @property
    def model_table_sources(self) -> list[Source]:
        return Policy(self.parts).model_table_sources

    @property
    def adapted_files(self) -> dict[str, str]:
        """By scope, its working copies. They lie beside the index, which lists their items."""
        folder, scopes = storage.parent(self.index_file or ""), Policy(self.parts).scopes
        return {scope: storage.join(folder, ADAPTED_FILES[scope]) for scope in scopes}

    @property
    def needs_index(self) -> bool:
        return Policy(self.parts).reads_log or self.only_logged_items

    @property
    def needs_item_text(self) -> bool:
        return any(part.needs("item text") for part in self.parts)

    @property
    def sweep(self) -> str:
        """The same for all policies that were judged on one log and model, refreshed or not."""
        return storage.digest([self.model_fingerprint, self.judged_log and asdict(self.judged_log)])

    def for_nightly_lists(self) -> Self:
        """They do not know when they will be shown, so they read no times if they can help it."""
        timeless = [one for one in self.fallbacks if "times" not in one.policy.context]
        own = self.nightly or (timeless[0] if timeless and "times" in self.policy.context else None)
        if not own:
            return self
        rules = replace(self.rules, keep_seen=own.keep_seen)
        for_ids = tuple(timeless[-1:] if own.policy.context else ())  # the log may have no kinds
        return replace(self, policy=own.policy, rules=rules, nightly=None, fallbacks=for_ids)

    def under(self, rules: CandidateRules, keep_seen: bool | None) -> Self:
        """With a caller's rules. If they gave `keep_seen`, that holds for the fallbacks too."""
        given = {} if keep_seen is None else {"keep_seen": keep_seen}
        fallbacks = (replace(one, **given) for one in self.fallbacks)  # type: ignore[arg-type]
        return replace(self, rules=rules, fallbacks=tuple(fallbacks))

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
        for scope, file in self.adapted_files.items():
            if not self.has_copy(scope):
                raise InputError(f"{file} is missing or changed; rebuild it with `tta4sr refresh`")

    def has_copy(self, scope: str) -> bool:
        """Whether the working copy that it was written with is in place."""
        file, wanted = self.adapted_files.get(scope), self.adapted_sha256.get(scope)
        return bool(file and storage.exists(file) and storage.sha256(file) == wanted)

    def items_with_events(self) -> pa.Array | None:
        """The candidates of a policy that was judged by replay. None means the model's items."""
        if not (self.protocol.is_replay and self.index_file):
            return None
        ids, has_events = storage.read_table(self.index_file, ["item_id", HAS_EVENTS]).columns
        return ids.filter(has_events).combine_chunks()

    def read_item_table(self, columns: list[str] | None = None) -> pa.Table:
        if not self.item_table:
            return ITEM_TABLE_SCHEMA.empty_table()
        return storage.read_table(self.item_table, columns)

    def write(self, folder: str) -> None:
        file = replace(self, evidence_sha256=self.index_file and storage.sha256(self.index_file))
        hashes = {scope: storage.sha256(own) for scope, own in self.adapted_files.items()}
        storage.write_manifest(folder, FORMAT, replace(file, adapted_sha256=hashes).to_json())
        self.with_tables_in(folder)


def reading_of(dataset_options: dict[str, Any]) -> LogOptions:
    """How a dataset's log was read. What was `detected` is left to be detected again: a later log
    may have kinds, and a detected date is joined with its time of day where a named one is not."""
    options = {name: dataset_options[name] for name in READING if name in dataset_options}
    options["drop_user_hashes"] = tuple(map(user_hash, dataset_options["drop_user"]))
    options |= {name: tuple(options[name]) for name in ("target_kind", "ignore_kind")}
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
