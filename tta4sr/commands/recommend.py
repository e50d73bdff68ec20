"""`tta4sr recommend`."""

from collections import Counter
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from tta4sr import limits, storage
from tta4sr.analysis.exports import write_tables
from tta4sr.backbones.card import FORMAT as MODEL
from tta4sr.commands import console, named, running
from tta4sr.commands import log_arguments as flags
from tta4sr.commands.arguments import Actors, BatchSize, Location, ModelArgument, command
from tta4sr.commands.rule_arguments import Allow, Deny, Force, KeepSeen, read_log, read_rules
from tta4sr.data import sources
from tta4sr.data.options import LogOptions, Ties
from tta4sr.errors import InputError
from tta4sr.inference.jobs import RECOMMENDATIONS, RecommendationJob, plan_shards
from tta4sr.inference.stored_policy import StoredPolicy

LogArgument = Annotated[Location, Field(description="A log, in any format that `prepare` reads.")]


@command
def recommend(
    *,
    model: ModelArgument,
    input: LogArgument,
    out: Annotated[Location, Field(description="A .parquet or .csv file.")],
    policy: Annotated[
        Location | None, Field(description="A sweep's policy.json, or policy text. Default: none.")
    ] = None,
    top: Annotated[int, Field(ge=1, le=limits.TOP, description="Items per user.")] = 10,
    keep_seen: KeepSeen = None,
    allow: Allow = None,
    deny: Deny = None,
    force: Force = False,
    format: flags.Format = "auto",
    user: flags.UserColumn = None,
    item: flags.ItemColumn = None,
    time: flags.TimeColumn = None,
    rating: flags.RatingColumn = None,
    date_format: flags.DateFormat = None,
    min_rating: flags.MinRating = None,
    since: flags.Since = None,
    until: flags.Until = None,
    ties: Annotated[Ties | None, Field(description="Default: as the policy was judged.")] = None,
    keep_repeats: Annotated[
        bool | None, Field(description="Default: as the policy was judged.")
    ] = None,
    actors: Actors = None,
    batch_size: BatchSize = None,
) -> dict[str, int]:
    """Write the top items for every user of a log, from their whole history."""
    out = storage.resolve_output(out)
    if not out.lower().endswith((".parquet", ".csv")):
        raise InputError(f"--out {out} must end in .parquet or .csv")
    storage.check_file_destination(out)
    if out in map(str, sources.find_files(input)):
        raise InputError(f"--out {out} is the log itself; choose another file")
    card = named.open_model(model)
    stored = StoredPolicy.find(policy, card, force)
    judged = stored.histories
    repeats = judged.keep_repeats if keep_repeats is None else keep_repeats
    stored = replace(
        stored,
        rules=read_rules(stored.rules, card, keep_seen, allow, deny),
        histories=replace(judged, keep_repeats=repeats, ties=ties or judged.ties),
    )
    reading = LogOptions(
        format=format,
        user=user,
        item=item,
        time=time,
        rating=rating,
        date_format=date_format,
        min_rating=min_rating,
        since=flags.as_time(since, "--since"),
        until=flags.as_time(until, "--until"),
    )

    histories = read_log(input, reading, stored.histories, card, force)
    mean_length = len(histories["items"].combine_chunks().values) / len(histories)
    load = len(histories), [stored.policy], mean_length, card.manifest["items"]

    counts: Counter[str] = Counter()
    with storage.scratch_beside(out) as work:
        folders = storage.join(work, "histories"), storage.join(work, "parts")
        job = RecommendationJob(card.location, stored, top, batch_size, *folders)
        with running.cluster(work, actors):
            shards = plan_shards(*load, on_gpus=running.uses_gpus(actors))
            for shard in shards:
                rows = histories.slice(shard.start, shard.users)
                storage.write_table(shard.file(job.histories, ".parquet"), rows)
            worker = "tta4sr.inference.recommending:ShardRecommender"
            running.work_through("Users served", worker, job, shards, job.parts, actors)
        storage.check_unchanged(card.location, MODEL, card.manifest)
        stored.check_evidence()
        for shard in shards:
            counts.update(storage.read_json(shard.file(job.parts, ".json")))
        parts = (storage.read_table(shard.file(job.parts, ".parquet")) for shard in shards)
        write_tables(out, RECOMMENDATIONS, parts)

    console.say(f"Top {top} for {counts['users']:,} users under {stored.policy}: {out}")
    for key, text in {
        "unknown_events": "events have an item that the model does not know, and were skipped.",
        "fallback_users": "users have no known item and got popular items, marked `fallback`.",
        "short_lists": f"users have fewer than {top} candidates.",
    }.items():
        if counts[key]:
            console.say(f"{counts[key]:,} {text}")
    return dict(counts)
