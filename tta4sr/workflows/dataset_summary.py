"""Prints what `prepare` made of a log, and what the user should know about it."""

from typing import Any

from rich.table import Table

from tta4sr.ingest.dates import format_date
from tta4sr.report.caveats import lack_of_order
from tta4sr.workflows.console import show, warn

_CAUSES = {
    "no_user": "no user",
    "no_item": "no item",
    "no_time": "no time",
    "dropped_user": "--drop-user",
    "placeholder_user": "placeholder user",
    "stray_time": "stray time",
    "no_rating": "no rating",
    "below_min_rating": "below --min-rating",
    "outside_dates": "outside --since and --until",
    "repeat": "repeated user and item",
    "duplicate": "same user, item and time",
    "rare_user": "user below --min-count",
    "rare_item": "item below --min-count",
}
_ID_ORDER_WARNING = 0.75  # chance is 0.5


def show_summary(manifest: dict[str, Any]) -> None:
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
    if replay := manifest.get("replay"):
        core = ", ".join(f"{count:,} {name}" for name, count in replay["core"].items())
        table.add_row("A model trains on", core)
    for name, cases in manifest["cases"].items():
        if cutoffs:
            table.add_row(f"{name.title()} from", format_date(cutoffs[name]))
        if replay:
            targets, left_out = replay["targets"][name], replay["without_history"][name]
            detail = f"{targets:,} targets; {left_out:,} more have no history"
            table.add_row(f"{name.title()} requests", f"{cases:,} ({detail})")
            continue
        skipped = f" ({users - cases:,} skipped)" if cases < users else ""
        table.add_row(f"{name.title()} users", f"{cases:,}{skipped}")
    table.add_row("Fingerprint", manifest["fingerprint"])
    show(table)
    _warn_about(manifest)


def _warn_about(manifest: dict[str, Any]) -> None:
    share = manifest["ties_in_id_order"] or 0
    if share > _ID_ORDER_WARNING:
        warn(
            f"{share:.0%} of events with equal times follow the order of their item ids; "
            "a model can learn that order and score too well, so use --ties shuffle"
        )
    if unordered := lack_of_order(manifest):
        warn(unordered)
    if manifest["options"]["titles"] and not manifest["titles"]:
        warn("no id in --titles is an item of this log")
