"""`recommend`: a log's histories go to the workers in shards, and their lists into one file.

It refuses to write lists from a broken export, or to replace good lists with them.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.csv

from tta4sr import storage
from tta4sr.data.log_profile import LogProfile
from tta4sr.errors import InputError
from tta4sr.evaluation.recommendation import RECOMMENDATIONS, RecommendationJob
from tta4sr.evaluation.shards import Shard, plan_shards
from tta4sr.inference.candidates import Candidates, Categories
from tta4sr.ingest.files import log_files
from tta4sr.ingest.options import Ties
from tta4sr.options.serving import RecommendOptions
from tta4sr.policy.stored import StoredPolicy, policy_inputs
from tta4sr.report.exports import check_table_destination, write_tables
from tta4sr.report.run_folder import SWEEP
from tta4sr.workflows import console
from tta4sr.workflows.current_log import CurrentLog
from tta4sr.workflows.models import open_model
from tta4sr.workflows.resuming import run_unfinished

if TYPE_CHECKING:
    from tta4sr.ingest.histories import Histories
_KEY = b"tta4sr.log"  # in a Parquet file's metadata
_MIN_USER_SHARE = 0.7  # of the users that the old output or the last log had
_MIN_SPAN_SHARE = 0.7  # a log that covers less of the last one's period has cut histories
_MAX_HANDWRITTEN_EVENTS = 100  # so small a log was typed in to try the policy
_UNREADABLE = InputError, KeyError, TypeError, ValueError, pa.ArrowException


def write_recommendations(options: RecommendOptions) -> dict[str, int]:
    input, top, force, executor = options.input, options.top, options.force, options.executor
    out = storage.resolve_output(options.out)
    inputs = [*log_files(input, out), options.model, options.allow, options.deny]
    check_table_destination(out, inputs + policy_inputs(options.policy, SWEEP))
    card = open_model(options.model)
    counts: Counter[str] = Counter()
    with storage.scratch_beside(out) as work:
        stored = StoredPolicy.snapshot(options.policy, card, force, work).for_nightly_lists()
        current = CurrentLog.read(
            input, options.reading, stored, card, force, _noted_log(out, stored)
        )
        if not force:
            _check_export(current, out)
        if stored.index_file and current.changes_the_counts:
            stored = current.refreshed(work)
        elif current.shortfall:
            console.say(f"{input} is only a part of the policy's log, so nothing is counted again.")
        candidates = Candidates.served(card.catalogue, stored)
        rules = options.rules_over(stored.rules, candidates, force)
        if options.category:
            members = Categories(stored, candidates).members(options.category)
            if not len(members):
                raise InputError("no item of --category is a candidate of this policy yet")
            rules = rules.overridden(None, tuple(candidates.ids.take(members).to_pylist()), None)
            rules.resolve(candidates)  # refuses rules that leave no item
        stored = replace(stored.under(rules, options.keep_seen), item_table=None)
        stored, log = _histories(current, stored, options.ties, options.keep_repeats)
        load = len(log.items), [stored.policy], log.items.lengths.mean(), card.manifest["items"]
        folders = storage.join(work, "histories"), storage.join(work, "parts")
        now = current.profile.last
        stored = replace(stored, last_log=None)  # or the workers would check the log's kinds again
        job = RecommendationJob(card.location, stored, top, options.batch_size, now, *folders)
        with executor.connected(work):
            shards = plan_shards(*load, gpu_workers=executor.gpu_workers())
            for shard in shards:
                rows = log.table(shard.start, shard.stop, stored.policy.context)
                storage.write_table(shard.file(job.histories, ".parquet"), rows)
            run_unfinished(executor, "Users served", job, shards, job.parts, work)
        card.check_unchanged()
        for shard in shards:
            counts.update(storage.read_json(shard.file(job.parts, ".json")))
        write_tables(
            out, RECOMMENDATIONS.with_metadata(_note_of(current)), _row_groups(shards, job.parts)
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


def _note_of(log: CurrentLog) -> dict[bytes, str]:
    """Parquet metadata by which the next night can check its export against this one."""
    if log.shortfall or not log.stored.judged_log:
        return {}
    return {_KEY: json.dumps({"sweep": log.stored.sweep, "log": log.profile.to_json()})}


def _noted_log(lists: str, stored: StoredPolicy) -> LogProfile | None:
    """The log that an earlier output was made from, if that was under the same sweep."""
    with suppress(*_UNREADABLE), storage.open_parquet(lists) as file:
        note = json.loads(file.schema_arrow.metadata[_KEY])
        return LogProfile.from_json(note["log"]) if note["sweep"] == stored.sweep else None
    return None


def _check_export(log: CurrentLog, out: str) -> None:
    """A log may hold the whole histories of only some users, whom the stored evidence serves."""
    listed = _users_in(out) if log.earlier or log.shortfall else 0
    loses_users = log.profile.users < _MIN_USER_SHARE * listed
    if not log.shortfall:
        if loses_users:
            raise InputError(
                f"{out} has lists for {listed:,} users, and {log.location} has only "
                f"{log.profile.users:,}; check the export, or use --force if the change was meant"
            )
        return
    holds_everyone = listed >= _MIN_USER_SHARE * log.earlier.users if log.earlier else loses_users
    if holds_everyone:
        raise log.refusal(f"use --force to replace everyone's lists in {out} all the same")
    if log.stored.index_file and log.lag > log.longest_lag:
        raise log.refusal("refresh the policy on the whole log, or use --force for stale evidence")
    if log.stored.protocol.is_replay and log.earlier and _is_cut_in_time(log.profile, log.earlier):
        raise log.refusal("use --force to serve these shortened histories")


def _is_cut_in_time(now: LogProfile, whole: LogProfile) -> bool:
    if now.last is None or whole.first is None or whole.last is None or now.last < whole.first:
        return False
    is_by_hand = now.events <= _MAX_HANDWRITTEN_EVENTS and now.last <= whole.last
    return now.span < _MIN_SPAN_SHARE * whole.span and not is_by_hand


def _users_in(lists: str) -> int:
    """The lists in an earlier output, or 0 if there is none."""
    with suppress(*_UNREADABLE):
        if lists.lower().endswith(".csv"):
            only_ranks = pyarrow.csv.ConvertOptions(include_columns=["rank"])
            with storage.open_binary(lists) as file:
                ranks = pyarrow.csv.read_csv(file, convert_options=only_ranks)
        else:
            ranks = storage.read_table(lists, ["rank"])
        return int((ranks["rank"].to_numpy() == 1).sum())
    return 0
