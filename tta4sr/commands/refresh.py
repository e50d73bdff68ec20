"""`tta4sr refresh`."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from tta4sr import storage
from tta4sr.commands import console, named
from tta4sr.commands import log_arguments as flags
from tta4sr.commands.arguments import Location, ModelArgument, command
from tta4sr.commands.recommend import LogArgument
from tta4sr.commands.rule_arguments import Force, read_log
from tta4sr.data import sources
from tta4sr.data.options import LogOptions
from tta4sr.errors import InputError
from tta4sr.inference.stored_policy import EVIDENCE, FORMAT, StoredPolicy
from tta4sr.sequences import Sequences


@command
def refresh(
    *,
    model: ModelArgument,
    policy: Annotated[Location, Field(description="A sweep's policy.json.")],
    input: LogArgument,
    out: Annotated[Location, Field(description="The folder for the new policy.json and index.")],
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
) -> None:
    """Rebuild a policy's evidence index from a current log, and keep its weights."""
    out = storage.resolve_output(out)
    storage.check_destination(out, FORMAT)
    sources.find_files(input)
    card = named.open_model(model)
    stored = StoredPolicy.read(storage.resolve_input(policy))
    stored.check_model(card, force)
    if not stored.policy.evidence:
        raise InputError(f"{stored.policy} uses no evidence, so there is nothing to refresh")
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

    from tta4sr.evidence.build import build_index

    lists = read_log(input, reading, stored.histories, card, force)["items"].combine_chunks()
    numbers = card.catalogue.numbers(lists.flatten())
    events = Sequences.from_lengths(numbers, lists.value_lengths().to_numpy()).without_pads()
    with storage.publishing(out, FORMAT) as staging:
        index = storage.join(staging.folder, EVIDENCE)
        build_index(events, card.catalogue.ids).write(index)
        replace(stored, evidence=index).write(staging.folder)
    console.say(
        f"Indexed {len(events.values):,} events; {len(numbers) - len(events.values):,} have an "
        f"item that the model does not know.\nPolicy: {storage.join(out, FORMAT.manifest)}"
    )
