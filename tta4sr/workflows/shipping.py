"""Stores a sweep's policies as `recommend` takes them, and spells the commands that ship one."""

import shlex
from dataclasses import dataclass, replace
from typing import Any

from tta4sr import storage
from tta4sr.analysis.run_folder import STORED_ROLES, finalist_folder, replay_terms
from tta4sr.answers.table_file import ANSWERS_FILE, TableFile
from tta4sr.evidence.index_columns import copy_sources
from tta4sr.jobs.evaluation import Inputs
from tta4sr.policy.rules import HistoryRules
from tta4sr.policy.stored import FORMAT, INDEX_FILE, StoredPolicy
from tta4sr.policy.text import Policy
from tta4sr.search.plan import Row
from tta4sr.workflows.ranking_run import RankingRun
from tta4sr.workflows.resuming import check_unchanged


@dataclass(frozen=True)
class Shipping:
    run: RankingRun
    inputs: Inputs
    seed: int
    code: dict[str, str]  # each of the user's own parts -> its hash

    def store(self, rows: dict[str, Row], staging: storage.Staging) -> dict[str, str]:
        """The chosen policy goes at the top of the folder, and each finalist in a folder of its
        own. Returns those folders by policy text."""
        finalists: dict[Policy, tuple[str, Row]] = {}
        for role in STORED_ROLES:
            if role in rows:
                finalists.setdefault(rows[role].policy, (finalist_folder(role), rows[role]))
        index = self._index([rows["chosen"].policy, *finalists], staging.work)
        self._write(rows["chosen"], staging.folder, index, is_whole=not self.inputs.schedule)
        self._write_answers(rows["chosen"].policy, staging.folder)
        for folder, row in finalists.values():
            self._write(row, storage.join(staging.folder, folder), index)
        return {str(policy): folder for policy, (folder, _) in finalists.items()}

    def _write_answers(self, policy: Policy, folder: str) -> None:
        """Only for the chosen policy. They are large, and the others' can be computed again."""
        if (names := [*map(str, policy.answer_sources)]) and self.inputs.answers_file:
            whole = TableFile(self.inputs.answers_file, self.run.card.fingerprint)
            tables = whole.read()
            own = replace(whole, location=storage.join(folder, ANSWERS_FILE))
            own.write({name: tables[name] for name in names})

    def _index(self, policies: list[Policy], work: str) -> str:
        """A replay's workers kept their own evidence, so its index is built only now."""
        if self.inputs.index_file:
            return self.inputs.index_file
        sources = [source for policy in policies for source in policy.sources]
        folder = storage.join(work, storage.digest(list(map(str, sources))))
        file = self.run.build_index(sources, folder, work)
        check_unchanged([self.run.data, self.run.card], work)
        return file

    def _write(self, row: Row, folder: str, index: str, is_whole: bool = False) -> None:
        data, schedule, policy = self.run.data, self.inputs.schedule, row.policy
        stored = StoredPolicy(
            policy,
            self.seed,
            replace(self.inputs.rules, keep_seen=row.keep_seen),
            HistoryRules.of(data.manifest["options"]),
            self.run.card.fingerprint,
            replay=replay_terms(schedule, data, [policy]) if schedule else None,
            code={p.name: self.code[p.name] for p in policy.parts if p.name in self.code},
        )
        if policy.evidence:
            file = index if is_whole else storage.join(folder, INDEX_FILE)
            if not is_whole:
                copy_sources(index, policy.sources, file)
            until = data.training_end("validation" if schedule else "training")
            stored = replace(stored, index_file=file, evidence_until=until)
        stored.write(folder)


def how_to_ship(policy: Policy, model: str, out: str, options: dict[str, Any]) -> dict[str, Any]:
    """`model` and `out` are as the user typed them, and `options` the dataset's."""

    def command(name: str, policy_folder: str, target: str) -> str:
        words = ["tta4sr", name, "--model", model, "--policy", policy_folder, "--input", "LOG"]
        if options["min_rating"] is not None:
            words += ["--min-rating", f"{options['min_rating']:g}"]
        words += [f"--drop-user={user}" for user in options.get("drop_user", ())]
        if options.get("encoding", "utf-8") != "utf-8":
            words += ["--encoding", options["encoding"]]
        return shlex.join([*words, "--out", target])

    needed = {INDEX_FILE: policy.sources, ANSWERS_FILE: policy.answer_sources}
    files = [FORMAT.manifest, *(name for name, sources in needed.items() if sources)]
    commands = [command("recommend", out, "top.parquet")]
    if policy.evidence:
        fresh = "policies/today"
        commands = [command("refresh", out, fresh), command("recommend", fresh, "top.parquet")]
    return {"files": files, "commands": commands}
