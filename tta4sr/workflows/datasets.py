"""`prepare` and its summary. Also opens a dataset, by its folder or by the paper's name for it."""

import re
from dataclasses import replace
from shlex import quote
from typing import Any

from rich.table import Table

from tta4sr import storage
from tta4sr.core.kinds import is_opposite
from tta4sr.data import paper
from tta4sr.data.dataset import FORMAT, Dataset, DatasetManifest, KindFields
from tta4sr.data.split import DatasetOptions
from tta4sr.ingest.dates import format_date
from tta4sr.ingest.files import log_files
from tta4sr.ingest.options import LogOptions
from tta4sr.options.inputs import PrepareOptions
from tta4sr.paper.configs import TABLES
from tta4sr.report.caveats import lack_of_order
from tta4sr.workflows import console

# What `prepare` and `reproduce` leave in a folder that is named after one of the paper's datasets.
_OUTPUTS = FORMAT.manifest, "figures", "models", *(f"{name}.md" for name in TABLES)
_CAUSES = {
    "no_user": "no user",
    "no_item": "no item",
    "no_time": "no time",
    "dropped_user": "--drop-user",
    "placeholder_user": "placeholder user",
    "stray_time": "stray time",
    "ignored_kind": "a kind that is left out",
    "no_rating": "no rating",
    "below_min_rating": "below --min-rating",
    "outside_dates": "outside --since and --until",
    "repeat": "repeated user and item",
    "duplicate": "same user, item and time",
    "rare_user": "user below --min-count",
    "rare_item": "item below --min-count",
}
_ID_ORDER_WARNING = 0.75  # chance is 0.5


def prepare_dataset(options: PrepareOptions) -> dict[str, Any]:
    log, reading = options.log, options.log_options
    out, location = storage.resolve_output(options.out), storage.resolve_input(log)
    name = re.sub(r"(?i)\.\w+(\.(gz|bz2|xz|zst|zip))?$", "", storage.name(location))
    if paper.is_dataset(log) and not _may_be_a_log(location):
        log, reading = paper.fetch(log), replace(reading, format="sequences")
    inputs = [
        file
        for given in (log, options.dataset_options.titles)
        if given
        for file in log_files(given, out)
    ]
    storage.check_destination(out, FORMAT, inputs)

    from tta4sr.data.build import build_dataset

    manifest = build_dataset(log, out, reading, options.dataset_options, name)
    _show_summary(Dataset.open(out).manifest, reading)
    console.say(f"Wrote {out}")
    return manifest


def _may_be_a_log(location: str) -> bool:
    is_output = any(storage.exists(storage.join(location, entry)) for entry in _OUTPUTS)
    return storage.exists(location) and not is_output


def open_dataset(given: str) -> Dataset:
    location = storage.resolve_input(given)
    if not paper.is_dataset(given) or storage.exists(storage.join(location, FORMAT.manifest)):
        return Dataset.open(location)

    def build(out: str) -> None:
        log = paper.fetch(given)
        from tta4sr.data.build import build_dataset

        build_dataset(log, out, LogOptions(format="sequences"), DatasetOptions(), name=given)

    return Dataset.open(paper.prepared_once(given, build))


def _show_summary(manifest: DatasetManifest, given: LogOptions) -> None:
    options, period, cutoffs = manifest["options"], manifest["period"], manifest["cutoffs"]
    users, items, interactions = manifest["users"], manifest["items"], manifest["interactions"]
    table = Table("Dataset", manifest["name"])
    roles = [f"{role}: {options[role]}" for role in ("user", "item", "time") if options[role]]
    roles += [f"kind: {options['kind']}"] if manifest["kinds"] else []
    table.add_row("Read as", console.printable("\n".join([options["format"], *roles])))
    table.add_row("Rows read", f"{manifest['input']['rows']:,}")
    for kind in sorted(manifest["kinds"], key=lambda kind: -kind["rows"]):
        name = console.printable(kind["name"][:60])
        table.add_row(f"Kind: {name}", f"{kind['rows']:,}, {_use(kind, given)}")
    for cause, rows in manifest["dropped"].items():
        table.add_row(f"Dropped: {_CAUSES[cause]}", f"{rows:,}")
    table.add_section()
    table.add_row("Users", f"{users:,} of {manifest['input']['users']:,}")
    table.add_row("Items", f"{items:,}")
    table.add_row("Interactions", f"{interactions:,}")
    if manifest["reloads"]:
        table.add_row("Reloads, which are no targets", f"{manifest['reloads']:,}")
    table.add_row("Average length", f"{interactions / users:.1f}")
    if not options["keep_repeats"] or interactions <= users * items:
        table.add_row("Sparsity", f"{1 - interactions / (users * items):.2%}")
    for name, count in _described(manifest).items():
        if count or (name == "a title" and options["titles"]):
            table.add_row(f"Items with {name}", f"{count:,}")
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
    console.show(table)
    if other := manifest["other_user"]:
        console.say(f"{other} could be the user too; --user {quote(other)} takes it.")
    _warn_about(manifest)


def _use(kind: KindFields, given: LogOptions) -> str:
    if kind["use"] != "ignored":
        return "targets" if kind["use"] == "target" else "in histories only"
    if is_opposite(kind["name"]):
        return "left out, as the opposite of interest"
    if given.use_of(kind["name"]) == "ignored":
        return "left out by --ignore-kind"
    return "left out, since none has a user and an item"


def _described(manifest: DatasetManifest) -> dict[str, int]:
    return {
        "a title": manifest["titles"],
        "a description": manifest["descriptions"],
        "categories": manifest["categories"],
    }


def _warn_about(manifest: DatasetManifest) -> None:
    share = manifest["ties_in_id_order"] or 0
    if share > _ID_ORDER_WARNING:
        console.warn(
            f"{share:.0%} of events with equal times follow the order of their item ids; "
            "a model can learn that order and score too well, so use --ties shuffle"
        )
    if unordered := lack_of_order(manifest):
        console.warn(unordered)
    if manifest["options"]["titles"] and not any(_described(manifest).values()):
        console.warn("no id in --titles is an item of this log")
