"""Prints messages, tables and progress. Markup is off, so that ids and paths print unchanged."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

_SECONDS_BETWEEN_LINES = 5


def _console(stderr: bool = False) -> Console:
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr)


def say(text: str) -> None:
    _console().print(text, soft_wrap=True)


def warn(text: str) -> None:
    _console(stderr=True).print(f"warning: {text}", soft_wrap=True)


def show(table: Table) -> None:
    """Print a table at its full width: a figure that is cut short misleads."""
    console = _console()
    roomy = console.options.update(width=1000)
    console.width = max(console.width, console.measure(table, options=roomy).maximum)
    console.print(table)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the amount done. In a job's log it prints lines, not a bar."""
    console = _console(stderr=True)
    if console.is_terminal:
        columns = TextColumn(label, markup=False), BarColumn(), TaskProgressColumn()
        with Progress(*columns, TimeRemainingColumn(), console=console, transient=True) as bar:
            task = bar.add_task(label, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    with status() as show_line:
        yield lambda done: show_line(f"{label}: {done:,} of {total:,}")


@contextmanager
def status() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a status line. A log file gets one every few seconds."""
    console = _console(stderr=True)
    if console.is_terminal:
        with console.status("") as spinner:
            yield lambda text: spinner.update(Text(text))
        return
    printed, unprinted = -float("inf"), ""

    def print_line(text: str) -> None:
        nonlocal printed, unprinted
        unprinted = text
        if monotonic() - printed > _SECONDS_BETWEEN_LINES:
            console.print(text, soft_wrap=True)
            printed, unprinted = monotonic(), ""

    yield print_line
    if unprinted:
        console.print(unprinted, soft_wrap=True)
