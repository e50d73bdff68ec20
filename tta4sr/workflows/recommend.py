"""`recommend`: a log's histories go to the workers in shards, and their lists into one file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from tta4sr import storage
from tta4sr.evaluation.recommendation import RECOMMENDATIONS, RecommendationJob
from tta4sr.evaluation.shards import Shard, plan_shards
from tta4sr.inference.candidates import Candidates
from tta4sr.ingest.finding import log_files
from tta4sr.ingest.options import Ties
from tta4sr.options.serving import RecommendOptions
from tta4sr.policy.stored import StoredPolicy, policy_inputs
from tta4sr.report.exports import check_table_destination, write_tables
from tta4sr.report.run_folder import SWEEP
from tta4sr.workflows import console
from tta4sr.workflows.current_log import CurrentLog
from tta4sr.workflows.earlier_lists import check_export, note_of, noted_log
from tta4sr.workflows.models import open_model
from tta4sr.workflows.resuming import run_unfinished
from tta4sr.workflows.rule_files import RuleChanges

if TYPE_CHECKING:
    from tta4sr.ingest.histories import Histories


def write_recommendations(options: RecommendOptions) -> dict[str, int]:
    input, top = options.input, options.top
    rules = RuleChanges(options.keep_seen, options.allow, options.deny)
    force, executor = options.force, options.executor
    out = storage.resolve_output(options.out)
    inputs = [*log_files(input, out), options.model, rules.allow, rules.deny]
    check_table_destination(out, inputs + policy_inputs(options.policy, SWEEP))
    card = open_model(options.model)
    counts: Counter[str] = Counter()
    with storage.scratch_beside(out) as work:
        stored = StoredPolicy.snapshot(options.policy, card, force, work).for_nightly_lists()
        current = CurrentLog.read(
            input, options.reading, stored, card, force, noted_log(out, stored)
        )
        if not force:
            check_export(current, out)
        if stored.index_file and current.changes_the_counts:
            stored = current.refreshed(work)
        elif current.shortfall:
            console.say(f"{input} is only a part of the policy's log, so nothing is counted again.")
        candidates = Candidates.of(card.catalogue, stored.items_with_events())
        stored = replace(stored, rules=rules.applied_to(stored.rules, candidates, force))
        stored, log = _histories(current, stored, options.ties, options.keep_repeats)
        load = len(log.items), [stored.policy], log.items.lengths.mean(), card.manifest["items"]
        folders = storage.join(work, "histories"), storage.join(work, "parts")
        job = RecommendationJob(card.location, stored, top, options.batch_size, *folders)
        with executor.connected(work):
            shards = plan_shards(*load, gpu_workers=executor.gpu_workers())
            for shard in shards:
                rows = log.table(shard.start, shard.stop)
                storage.write_table(shard.file(job.histories, ".parquet"), rows)
            run_unfinished(executor, "Users served", job, shards, job.parts, work)
        card.check_unchanged()
        for shard in shards:
            counts.update(storage.read_json(shard.file(job.parts, ".json")))
        write_tables(
            out, RECOMMENDATIONS.with_metadata(note_of(current)), _row_groups(shards, job.parts)
        )

    console.say(f"Top {top} for {counts['users']:,} users under {stored.policy}: {out}")
    for key, text in {
        "unknown_events": "events have an item that the model does not know, so it skipped them.",
        "fallback_users": "users have no known item and got popular items, marked `fallback`.",
        "short_lists": f"users have fewer than {top} candidates.",
    }.items():
        if counts[key]:
            console.say(f"{counts[key]:,} {text}")
    return dict(counts)


def _row_groups(shards: list[Shard], folder: str) -> Iterator[pa.Table]:
    for shard in shards:
        with storage.open_parquet(shard.file(folder, ".parquet")) as file:
            yield from map(file.read_row_group, range(file.num_row_groups))


def _histories(
    log: CurrentLog, stored: StoredPolicy, ties: Ties | None, keep_repeats: bool | None
) -> tuple[StoredPolicy, "Histories"]:
    """These two flags change the histories, and not what the evidence counts."""
    judged = stored.histories
    repeats = judged.keep_repeats if keep_repeats is None else keep_repeats
    rules = replace(judged, keep_repeats=repeats, ties=ties or judged.ties)
    if rules == judged:
        return stored, log.histories
    stored = replace(stored, histories=rules)
    return stored, CurrentLog.read(log.location, log.flags, stored, log.card, True).histories
