"""Prints messages and results. Markup is off, so that ids and paths print unchanged."""

import re
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from tta4sr import storage
from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, label, table_metrics, unit_of
from tta4sr.report.caveats import Note
from tta4sr.report.roles import row_label
from tta4sr.report.run_folder import REPORT

_TITLES = {
    "policy": "The policy:",
    "tta": "Does TTA help this model?",
    "current": "Keep it current?",
    "nightly": "Nightly lists:",
    "judged": "How it was judged:",
    "latency": "Latency:",
}


def _console(stderr: bool = False) -> Console:
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr)


def printable(text: str) -> str:
    """Text from a log, such as a kind's name, must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def say(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def warn(text: str) -> None:
    _console(stderr=True).print(f"warning: {printable(text)}", soft_wrap=True)


def show(table: Table) -> None:
    """Print a table at its full width: a figure that is cut short misleads."""
    console = _console()
    roomy = console.options.update(width=1000)
    console.width = max(console.width, console.measure(table, options=roomy).maximum)
    console.print(table)


def show_verdict(manifest: Mapping[str, Any], out: str) -> None:
    """The report's first screen, then the table, then where to look further."""
    summary = manifest["summary"]
    say(f"\n{summary['headline']}\n{summary['gain']}")
    for warning in summary["warnings"]:
        say(f"Warning: {warning}")
    lines = (f"{title} {summary[key]}" for key, title in _TITLES.items() if key in summary)
    say("\n" + "\n".join(lines))
    say("To serve it, with your current log as LOG:")
    say("\n".join(f"  {command}" for command in summary["commands"]))
    remarks = [note for note in manifest["notes"] if not Note.parse(note).is_warning]
    show_results({**manifest, "notes": remarks})
    say("\n" + "\n".join(summary["findings"]))
    say(f"\nChosen: {manifest['chosen']}\nPolicy: {storage.join(out, 'policy.json')}")
    verb = "download and open" if storage.is_s3(out) else "open"
    say(f"Report: {verb} {storage.join(out, REPORT)} in a browser")


def show_results(manifest: Mapping[str, Any]) -> None:
    """One table: each policy's metrics, and its gain over `none` with the paired interval."""
    rows, seeds = manifest["policies"], len(manifest["seeds"])
    unit = unit_of(manifest)
    say(
        f"\n{manifest['model']['name']} on {manifest['dataset']['name']}: "
        f"{manifest['counts'][unit]:,} {manifest['split']} {unit}, "
        f"{seeds} seed{'s' * (seeds > 1)}"
    )
    table = Table("policy", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    has_gains = "gain" in rows[0]
    has_similarity = any("similarity" in row for row in rows)
    metrics = table_metrics(manifest)
    headers = [label(metric) for metric in metrics]
    headers += [f"{label(MAIN_METRIC)} gain", "95% interval"] * has_gains
    for header in [*headers, *["similarity"] * has_similarity, "seconds"]:
        table.add_column(header, justify="right", no_wrap=True)
    for row in rows:
        cells = [f"{row[metric]:.4f}" for metric in metrics]
        if has_gains:
            gain = Gain(**row["gain"][MAIN_METRIC])
            cells += ["", ""] if row["policy"] == "none" else [str(gain), gain.interval]
        if has_similarity:
            cells.append(f"{row['similarity']:.4f}" if "similarity" in row else "")
        mark = " *" * (row["keep_seen"] != manifest["keep_seen"])
        table.add_row(row_label(row) + mark, *cells, f"{row['seconds']:.1f}")
    show(table)
    if any(row["keep_seen"] != manifest["keep_seen"] for row in rows):
        say(f"* Does better with seen items {'excluded' if manifest['keep_seen'] else 'kept'}.")
    for note in manifest["notes"]:
        say(note)
