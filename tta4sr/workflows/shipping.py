"""Stores a sweep's policies as `recommend` takes them, and spells the commands that ship one."""

from dataclasses import dataclass, replace
from shlex import quote
from typing import NamedTuple

from tta4sr import storage
from tta4sr.evaluation.evaluation import Inputs
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.model_tables.table_file import ANSWERS_FILE, TableFile
from tta4sr.policy.rules import HistoryOptions
from tta4sr.policy.schema import Variant
from tta4sr.policy.stored import FORMAT, INDEX_FILE, ITEM_TABLE, StoredPolicy, reading_of
from tta4sr.policy.text import Policy
from tta4sr.policy.watch import Watch
from tta4sr.report.roles import STORED_ROLES, Role, finalist_folder
from tta4sr.report.run_folder import replay_terms
from tta4sr.search.plan import Row, SearchResult
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.resuming import check_unchanged


class Shipment(NamedTuple):
    folders: dict[str, str]  # of the finalists, by policy text
    files: list[str]  # that a server needs of the chosen policy
    commands: list[str]  # that make recommendations with it


@dataclass(frozen=True)
class Shipping:
    run: RankingRun
    inputs: Inputs
    seed: int
    code: dict[str, str]  # each of the user's own parts -> its hash
    typed_model: str  # --model and --out as the user gave them, for the commands
    typed_out: str
    judged: dict[Policy, float]  # each row's N@10 in the test

    def store(self, search: SearchResult, staging: storage.Staging) -> Shipment:
        """The chosen policy goes at the top of the folder, and each finalist in its own."""
        rows = search.rows
        nightly = None if search.nightly == rows[Role.CHOSEN] else search.nightly
        top = self._stored(rows[Role.CHOSEN], nightly, search.fallbacks(Role.CHOSEN))
        finalists: dict[Policy, tuple[str, StoredPolicy]] = {}
        for role in STORED_ROLES:
            if role in rows:
                one = finalist_folder(role), self._stored(rows[role], None, search.fallbacks(role))
                finalists.setdefault(rows[role].policy, one)
        folders = {staging.folder: top}
        folders |= {storage.join(staging.folder, name): one for name, one in finalists.values()}
        index, moment = self._index([*folders.values()], staging.work)
        item_table = None
        if len(rows_of_items := self.run.data.item_table()):
            storage.write_table(item_table := storage.join(staging.work, ITEM_TABLE), rows_of_items)
        index_files: dict[frozenset[str], str] = {}  # by their sources. Copying beats compressing
        for folder, stored in folders.items():
            if index and stored.needs_index:
                # Outside a replay, the chosen policy keeps every kind that was tried.
                is_whole = stored is top and not stored.protocol.is_replay
                own = index if is_whole else index.only(stored.sources)
                file = storage.join(folder, INDEX_FILE)
                if (equal := index_files.setdefault(frozenset(own.tables), file)) == file:
                    own.write(file)
                else:
                    storage.copy(equal, file)
                stored = replace(stored, index_file=file, evidence_until=moment)
            for scope, file in stored.adapted_files.items():
                storage.copy(self.inputs.adapted_file(self.run.card, scope), file)
            replace(stored, item_table=item_table).write(folder)
        self._write_answers(top, staging.folder)
        written = StoredPolicy.read(staging.folder)
        needed = written.index_file, written.answers_file, *written.adapted_files.values()
        return Shipment(
            {str(policy): folder for policy, (folder, _) in finalists.items()},
            [FORMAT.manifest, *(storage.name(file) for file in needed if file)],
            self._commands(written),
        )

    def _commands(self, stored: StoredPolicy) -> list[str]:
        """They have no flags for reading the log, since the policy knows those."""
        policy, steps = self.typed_out, []
        if stored.index_file:
            policy, titles = "policies/today", "--titles ITEMS " * stored.needs_item_text
            steps = [("refresh", self.typed_out, f" --input LOG {titles}--out {policy}")]
        steps += [("recommend", policy, " --input LOG --out top.parquet"), ("serve", policy, "")]
        return [
            f"tta4sr {name} --model {quote(self.typed_model)} --policy {quote(given)}{flags}"
            for name, given, flags in steps
        ]

    def _stored(self, row: Row, nightly: Row | None, fallbacks: list[Row]) -> StoredPolicy:
        data, card, schedule = self.run.data, self.run.card, self.inputs.schedule
        policies = [one.policy for one in (row, nightly, *fallbacks) if one]
        names = [part.name for policy in policies for part in policy.parts]
        is_trained_here = card.manifest["trained_on"]["dataset"] == data.fingerprint
        keep_reloads = data.manifest["options"].get("keep_reloads", True)  # as earlier releases did
        return StoredPolicy(
            row.policy,
            self.seed,
            replace(self.inputs.rules, keep_seen=row.keep_seen),
            HistoryOptions.of(data.manifest["options"]),
            card.fingerprint,
            replay=replay_terms(schedule, data, policies) if schedule else None,
            code={name: self.code[name] for name in names if name in self.code},
            nightly=nightly and Variant(nightly.policy, nightly.keep_seen, row.policy),
            fallbacks=tuple(Variant(one.policy, one.keep_seen, row.policy) for one in fallbacks),
            only_logged_items=data.protocol.is_replay and not is_trained_here,
            reading=reading_of(data.manifest["options"]),
            judged_log=data.profile.size if data.profile else None,
            last_log=data.profile,
            watch=Watch(self.judged[row.policy], keep_reloads) if schedule else None,
        )

    def _write_answers(self, stored: StoredPolicy, folder: str) -> None:
        """Only for the chosen policy. They are large, and the others' can be computed again."""
        if (names := [*map(str, stored.model_table_sources)]) and self.inputs.answers_file:
            whole = TableFile(self.inputs.answers_file, self.run.card.fingerprint)
            tables = whole.read()
            own = replace(whole, location=storage.join(folder, ANSWERS_FILE))
            own.write({name: tables[name] for name in names if name in tables})

    def _index(self, policies: list[StoredPolicy], work: str) -> tuple[Index | None, int | None]:
        """The index to ship, and the time up to which it counts. A split by time counts it again
        from the whole log. Leave-one-out holds out no period, and ships the one it judged."""
        data, schedule = self.run.data, self.inputs.schedule
        if not (data.manifest["cutoffs"] and any(one.needs_index for one in policies)):
            file = self.inputs.index_file
            return Index.read(file) if file else None, data.training_end()
        moment = self.run.end(schedule) if schedule else data.period["last"] + 1
        sources = [source for one in policies for source in one.sources]
        index = self.run.index_to_serve(self.inputs, sources, moment, work)
        check_unchanged([data, self.run.card], work)
        return index, moment
