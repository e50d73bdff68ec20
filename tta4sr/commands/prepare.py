"""`tta4sr prepare`."""

import re
from typing import Annotated, Any

from pydantic import Field
from rich.table import Table

from tta4sr import storage
from tta4sr.commands import log_arguments as flags
from tta4sr.commands.arguments import Location, Seed, command
from tta4sr.commands.console import say, show, warn
from tta4sr.data import dataset, paper, sources
from tta4sr.data.dates import format_date
from tta4sr.data.options import DatasetOptions, LogOptions, SplitRule

_CAUSES = {
    "no_user": "no user",
    "no_item": "no item",
    "no_time": "no time",
    "no_rating": "no rating",
    "below_min_rating": "below --min-rating",
    "outside_dates": "outside --since and --until",
    "repeat": "repeated user and item",
    "rare_user": "user below --min-count",
    "rare_item": "item below --min-count",
}
_ID_ORDER_WARNING = 0.75  # chance is 0.5


@command
def prepare(
    log: Annotated[
        Location,
        Field(description="A file, a folder or a quoted glob; or beauty, sports, home or yelp."),
    ],
    *,
    out: Annotated[Location, Field(description="The dataset folder to write.")],
    format: flags.Format = "auto",
    user: flags.UserColumn = None,
    item: flags.ItemColumn = None,
    time: flags.TimeColumn = None,
    rating: flags.RatingColumn = None,
    date_format: flags.DateFormat = None,
    min_rating: flags.MinRating = None,
    since: flags.Since = None,
    until: flags.Until = None,
    ties: flags.TieOrder = "shuffle",
    keep_repeats: flags.KeepRepeats = False,
    min_count: Annotated[
        int, Field(ge=1, lt=2**31, description="The events that every user and item must have.")
    ] = 5,
    split: Annotated[
        SplitRule, Field(description="Hold out each user's last events, or all after a date.")
    ] = "last",
    validation_from: Annotated[
        flags.Text, Field(description="The date that starts validation; by default at 80%.")
    ] = None,
    test_from: Annotated[
        flags.Text, Field(description="The date that starts the test; by default at 90%.")
    ] = None,
    titles: Annotated[Location | None, Field(description="A file of item ids and titles.")] = None,
    seed: Seed = 0,
) -> dict[str, Any]:
    """Turn a log into a dataset: ordered, filtered to its k-core, and split."""
    out = storage.resolve_output(out)
    storage.check_destination(out, dataset.FORMAT)
    name = re.sub(r"(?i)\.\w+(\.gz)?$", "", storage.name(storage.resolve_input(log)))
    is_named = paper.is_dataset(log) and not storage.exists(storage.resolve_input(log))
    reading = LogOptions(
        format="sequences" if is_named else format,
        user=user,
        item=item,
        time=time,
        rating=rating,
        date_format=date_format,
        min_rating=min_rating,
        since=flags.as_time(since, "--since"),
        until=flags.as_time(until, "--until"),
        ties=ties,
        keep_repeats=keep_repeats,
        seed=seed,
    )
    options = DatasetOptions(
        min_count=min_count,
        split=split,
        validation_from=flags.as_time(validation_from, "--validation-from"),
        test_from=flags.as_time(test_from, "--test-from"),
        titles=titles,
    )
    log = paper.fetch(log) if is_named else log
    for location in filter(None, (log, titles)):
        sources.find_files(location)

    from tta4sr.data.build import build_dataset

    manifest = build_dataset(log, out, reading, options, name)
    show(_summary(manifest))
    _warn_about(manifest)
    say(f"Wrote {out}")
    return manifest


def _summary(manifest: dict[str, Any]) -> Table:
    options, period, cutoffs = manifest["options"], manifest["period"], manifest["cutoffs"]
    users, items, interactions = manifest["users"], manifest["items"], manifest["interactions"]
    table = Table("Dataset", manifest["name"])
    roles = [f"{role}: {options[role]}" for role in ("user", "item", "time") if options[role]]
    table.add_row("Read as", "\n".join([options["format"], *roles]))
    table.add_row("Rows read", f"{manifest['input']['rows']:,}")
    for cause, rows in manifest["dropped"].items():
        table.add_row(f"Dropped: {_CAUSES[cause]}", f"{rows:,}")
    table.add_section()
    table.add_row("Users", f"{users:,} of {manifest['input']['users']:,}")
    table.add_row("Items", f"{items:,}")
    table.add_row("Interactions", f"{interactions:,}")
    table.add_row("Average length", f"{interactions / users:.1f}")
    if not options["keep_repeats"] or interactions <= users * items:
        table.add_row("Sparsity", f"{1 - interactions / (users * items):.2%}")
    if options["titles"]:
        table.add_row("Items with a title", f"{manifest['titles']:,}")
    if period:
        table.add_row("First event", format_date(period["first"]))
        table.add_row("Last event", format_date(period["last"]))
        order = "shuffled" if options["ties"] == "shuffle" else "in file order"
        table.add_row("Neighbours with equal times", f"{manifest['tie_share']:.1%}, {order}")
    table.add_section()
    for name, cases in manifest["cases"].items():
        if cutoffs:
            table.add_row(f"{name.title()} from", format_date(cutoffs[name]))
        skipped = f" ({users - cases:,} skipped)" if cases < users else ""
        table.add_row(f"{name.title()} users", f"{cases:,}{skipped}")
    table.add_row("Fingerprint", manifest["fingerprint"])
    return table


def _warn_about(manifest: dict[str, Any]) -> None:
    share = manifest["ties_in_id_order"] or 0
    if share > _ID_ORDER_WARNING:
        warn(
            f"{share:.0%} of events with equal times follow the order of their item ids; "
            "a model can learn that order and score too well, so use --ties shuffle"
        )
    if manifest["options"]["titles"] and not manifest["titles"]:
        warn("no id in --titles is an item of this log")
    if not manifest["cases"]["test"]:
        warn("no user has two events, so there is nothing to evaluate; check the user column")
