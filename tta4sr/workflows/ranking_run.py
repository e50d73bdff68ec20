"""The steps from policies to ranks and metrics, which `eval`, `sweep` and `reproduce` share."""

import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.plugins import code_digest
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import KeyLabels
from tta4sr.data.protocol import Split
from tta4sr.data.schedule import Schedule, next_refresh
from tta4sr.evaluation.evaluation import Evaluation, EvaluationJob, Inputs, Results
from tta4sr.evaluation.indexing import IndexTask, ModelTablesTask, TableTask
from tta4sr.evaluation.record import RecordTask, read_index, record_size, write_first_times
from tta4sr.evaluation.shards import Shard, plan_shards
from tta4sr.execution.executor import Executor
from tta4sr.inference.candidates import Candidates
from tta4sr.parts.evidence.index import Index
from tta4sr.parts.model_tables.table_file import ANSWERS_FILE
from tta4sr.parts.registry import Source
from tta4sr.policy.stored import INDEX_FILE
from tta4sr.policy.text import Part, Policy
from tta4sr.report.caveats import Note, describe_counts
from tta4sr.report.exports import export_results
from tta4sr.report.run_folder import EVALUATION, describe, timing
from tta4sr.training.job import Adaptation, AdaptTask
from tta4sr.workflows import console, progress
from tta4sr.workflows.resuming import check_unchanged, run_unfinished

_MOST_RECORDED = 6e9  # bytes of one source, by `record_size`. A default sample stays below it


@dataclass(frozen=True)
class RankingRun:
    """Ranks a dataset's targets with a model, on an executor."""

    executor: Executor
    data: Dataset
    card: ModelCard
    counting: progress.Counting = progress.counting

    def publish(
        self,
        asked: Evaluation,
        out: str,
        notes: list[Note],
        connections: ExitStack,
        guard: storage.WorkGuard | None = None,
    ) -> dict[str, Any]:
        """Write a whole RUN folder and return its manifest. The same call resumes a failed one.

        The executor stays connected until `connections` closes, so several runs share a cluster.
        """
        started = time.time()
        inputs, parts = asked.inputs, [part for policy in asked.policies for part in policy.parts]
        labels = KeyLabels.open(inputs.key_labels) if inputs.key_labels else None
        options = [asked.split, asked.seeds, asked.similarity, asked.precision]
        key = self.resume_key(
            inputs, parts, *options, *map(str, asked.policies), labels and labels.fingerprint
        )
        with storage.publishing(out, EVALUATION, key, guard) as staging:
            connections.enter_context(self.executor.connected(storage.join(staging.folder, "logs")))
            asked = replace(
                asked, inputs=self.with_tables(inputs, parts, asked.seeds[0], staging.work)
            )
            results = self.rank(asked, staging)
            counted = describe_counts(
                results.counts, self.data, asked.split, inputs.rules.keep_seen
            )
            fields = dict(describe(asked, self.data, self.card, results, [*counted, *notes]))
            fields |= {"precision": asked.precision} | ({"keys": labels.summary} if labels else {})
            export_results(staging.folder, fields)
            storage.write_manifest(staging.folder, EVALUATION, fields | timing(started))
        return storage.read_manifest(out, EVALUATION)

    def resume_key(self, inputs: Inputs, parts: list[Part], *options: object) -> str:
        """Covers all that can change a result. Unfinished work is reused only under its own key."""
        code = code_digest([self.card.manifest["backbone"], *(part.name for part in parts)])
        terms = inputs.rules, inputs.sample, inputs.schedule, inputs.adapts_on
        scope = [part and asdict(part) for part in terms]
        items = storage.sha256(storage.join(self.data.location, "items.parquet"))  # with their text
        inputs_by_hash = self.data.fingerprint, items, self.card.fingerprint
        return storage.digest([code, *inputs_by_hash, scope, options])

    def with_tables(self, inputs: Inputs, parts: list[Part], seed: int, work: str) -> Inputs:
        inputs, tasks = self.plan_tables(inputs, parts, seed, work)
        if any(task.runs_model and not storage.exists(task.out) for task in tasks):
            console.say("Building the model's tables, or keeping a copy of it current.")
        self._run_missing(tasks, work)
        return inputs

    def plan_tables(
        self, inputs: Inputs, parts: list[Part], seed: int, work: str
    ) -> tuple[Inputs, list[TableTask]]:
        """The tasks that build what `parts` score from, slowest first, and where that will be.

        A stored policy's own index is never used, because it might hold the targets.
        """
        everything, tasks = Policy(tuple(parts)), list[TableTask]()
        for scope in everything.scopes:
            inputs = replace(inputs, adapted=storage.join(work, "adapted"))
            assert inputs.schedule
            file, until = inputs.adapted_file(self.card, scope), self.end(inputs.schedule)
            asked = Adaptation(scope, seed, inputs.adapts_on or inputs.schedule, until)
            tasks.append(AdaptTask(self.card.location, (), file, self.data.location, asked))
        if sources := everything.model_table_sources:
            inputs = replace(inputs, answers_file=(file := storage.join(work, ANSWERS_FILE)))
            tasks.append(ModelTablesTask(self.card.location, tuple(sources), file))
        if everything.sources and not inputs.schedule:
            tasks.append(self._index_job(everything.sources, work))
            inputs = replace(inputs, index_file=tasks[-1].out)
        return inputs, tasks

    def plan_record(
        self, inputs: Inputs, parts: list[Part], further: list[Schedule], work: str
    ) -> tuple[Inputs, list[TableTask]]:
        """The same for a record of a replay's evidence, with a task for each kind, and one for all
        the cheap corrections. The test is recorded under the `further` schedules too."""
        own, data = inputs.schedule, self.data
        if not own or record_size(data, own) > _MOST_RECORDED:
            return inputs, []
        inputs = replace(inputs, recorded=storage.join(work, "recorded"))
        write_first_times(data, inputs.recorded)
        kinds = defaultdict[str, list[Source]](list)
        for source, part in {p.source: p for p in parts if p.source and p.is_evidence}.items():
            kinds[source.name if part.traits.stands_alone else "corrections"].append(source)
        schedules: list[tuple[Split, Schedule]] = [("validation", own), ("test", own)]
        schedules += [("test", one) for one in further]
        end = self.end(own)
        marks = (storage.join(inputs.recorded, f"{storage.digest(name)}.done") for name in kinds)
        return inputs, [
            RecordTask(self.card.location, tuple(sources), mark, inputs, tuple(schedules), end)
            for sources, mark in zip(kinds.values(), marks, strict=True)
        ]

    def end(self, schedule: Schedule) -> int:
        """The moment of a refresh with the whole log."""
        return next_refresh(self.data.whole_log.clock, schedule.start, schedule.every)

    def index_to_serve(
        self, inputs: Inputs, sources: list[Source], moment: int, work: str
    ) -> Index:
        if inputs.recorded:
            return read_index(self.data, self.card, inputs.recorded, sources, moment)
        folder = storage.join(work, storage.digest([moment, *map(str, sources)]))
        self._run_missing([job := self._index_job(sources, folder, moment)], work)
        return Index.read(job.out)

    def _index_job(
        self, sources: list[Source], folder: str, moment: int | None = None
    ) -> IndexTask:
        file = storage.join(folder, INDEX_FILE)
        return IndexTask(self.card.location, tuple(sources), file, self.data.location, moment)

    def _run_missing(self, jobs: list[TableTask], work: str) -> None:
        self.executor.run_tasks([job for job in jobs if not storage.exists(job.out)], work)

    @property
    def candidates(self) -> Candidates:
        """Every item that a policy could recommend."""
        ids = self.data.items["item_id"].combine_chunks()
        return Candidates.under(self.data.protocol, self.card.catalogue, ids)

    def rank(self, asked: Evaluation, staging: storage.Staging) -> Results:
        """Leave the ranks in the staged folder."""
        folders = storage.join(staging.folder, "ranks"), storage.join(staging.work, "tallies")
        job = EvaluationJob(asked, *folders)
        shards = self._shards(job)
        title = f"{self.data.protocol.unit.title()} ranked on {asked.split}"
        run_unfinished(
            self.executor, title, job, shards, job.tallies, staging.work, None, self.counting
        )
        check_unchanged([self.data, self.card], staging.work)
        return Results.gather(job, shards)

    def _shards(self, job: EvaluationJob) -> list[Shard]:
        """The plan is stored, so that a rerun on other devices still finds its shards.

        A resumed sweep may come with other passes, and then the earlier shards have to go.
        """
        asked, users = job.evaluation, self.data.users
        file = storage.join(job.tallies, "plan.json")
        digest = storage.digest(repr((asked.passes, asked.inputs.rules.keep_seen)))
        plan = storage.read_json(file) if storage.exists(file) else {}
        if plan.get("passes") != digest:
            for stale in file, job.tallies, job.ranks:
                storage.remove(stale)
            plan = {"passes": digest, "on_gpus": self.executor.gpu_workers()}
            storage.write_json(file, plan)
        passes = [p for p in asked.policies for _ in (asked.seeds if p.is_random else [0])]
        sizes = self.data.manifest["interactions"] / users, self.card.manifest["items"]
        rows = self.data.size(asked.split)
        share = 1 if self.data.protocol.is_replay else asked.inputs.share(users)
        return plan_shards(rows, passes, *sizes, share, plan["on_gpus"])
