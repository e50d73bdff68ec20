"""Prints messages and results. Markup is off, so that ids and paths print unchanged."""

import re
import shlex
import shutil
import textwrap
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

from tta4sr import storage
from tta4sr.evaluation.metrics import MAIN_METRIC, unit_of
from tta4sr.report import text_tables
from tta4sr.report.caveats import Note
from tta4sr.report.roles import Role
from tta4sr.report.run_folder import REPORT
from tta4sr.report.text_tables import WIDTH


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


def say_wrapped(text: str) -> None:
    """For prose. A word is never broken, since it may be a path or a flag to copy."""
    width = min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns)
    say(textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False))


def show_verdict(manifest: Mapping[str, Any], out: str) -> None:
    """One screen, with what the decision takes. The report has the rest."""
    summary = manifest["summary"]
    say_wrapped(summary["headline"])
    say_wrapped(summary["gain"])
    for note in map(Note.parse, manifest["notes"]):
        if note.limits_verdict and not note.is_warning:
            say_wrapped(note.text)
    for warning in summary["warnings"]:
        say_wrapped(f"Warning: {warning}")
    say_wrapped(f"Does TTA help this model? {summary['tta']}")
    say(f"\n{text_tables.verdict_table(manifest)}\n")
    nightly = "".join(
        f" (`recommend` misses later events, and scores N@10 {row[MAIN_METRIC]:.4f})"
        for row in manifest["policies"]
        if Role.NIGHTLY in row["roles"]
    )
    say_wrapped(f"To serve it, with your current log as LOG{nightly}:")
    for command in summary["commands"]:
        say(_continued(command))
    verb = "download and open" if storage.is_s3(out) else "open"
    say(f"The rest is in the report: {verb} {storage.join(out, REPORT)}")


def _continued(command: str) -> str:
    """An indented command, on as many lines as it needs. A shell reads it as one."""
    pieces: list[str] = []  # a flag stays with its value
    for word in map(shlex.quote, shlex.split(command)):
        pieces.append(word if word.startswith("--") or not pieces else f"{pieces.pop()} {word}")
    lines = [" "]
    for piece in pieces:
        if len(f"{lines[-1]} {piece} \\") > WIDTH:
            lines.append("     ")
        lines[-1] += f" {piece}"
    return " \\\n".join(lines)


def show_results(manifest: Mapping[str, Any]) -> None:
    """An evaluation's tables and notes."""
    seeds, unit = len(manifest["seeds"]), unit_of(manifest)
    say("")
    say_wrapped(
        f"{manifest['model']['name']} on {manifest['dataset']['name']}: "
        f"{manifest['counts'][unit]:,} {manifest['split']} {unit}, "
        f"{seeds} seed{'s' * (seeds > 1)}"
    )
    say(f"\n{text_tables.evaluation_tables(manifest)}\n")
    for note in manifest["notes"]:
        say_wrapped(note)
