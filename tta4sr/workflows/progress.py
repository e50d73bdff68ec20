"""One progress bar with a fixed total and the time left. A job's log gets lines in its place."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 5
_LEAST_TO_ESTIMATE = 0.02  # of the work

# What is being done, and the share of all work that is done. None begins a wait of unknown length.
Show = Callable[[str, float | None], None]
# Starts counting: (a label, the total) -> a block with a function that takes the amount done
Counting = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


@contextmanager
def bar() -> Iterator[Show]:
    """The time left is from the pace since the first share, less any waits. So resumed work does
    not count."""
    console = Console(markup=False, highlight=False, emoji=False, stderr=True)
    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    display = Progress(*columns, console=console, transient=True)
    task, printed, unprinted = display.add_task("", total=1), -float("inf"), ""
    first: tuple[float, float] | None = None
    waits_since: float | None = None
    reached = 0.0

    def show(label: str, share: float | None) -> None:
        nonlocal first, waits_since, reached, printed, unprinted
        if first and waits_since is not None:
            first = first[0] + monotonic() - waits_since, first[1]
        waits_since, left = monotonic(), ""
        if share is not None:
            waits_since, reached = None, max(share, reached)  # a step may be done again
            first = first or (monotonic(), reached)
            left = _time_left(*first, reached)
        line = f"{label} ({reached:.0%}{left})"
        if console.is_terminal:
            display.update(task, completed=reached, description=line)
        elif monotonic() - printed > _SECONDS_BETWEEN_LINES:
            console.print(line, soft_wrap=True)
            printed, unprinted = monotonic(), ""
        else:
            unprinted = line

    with display if console.is_terminal else nullcontext():
        yield show
    if unprinted:
        console.print(unprinted, soft_wrap=True)


def _time_left(started: float, first_share: float, share: float) -> str:
    if not first_share + _LEAST_TO_ESTIMATE <= share < 1:
        return ""
    seconds = (monotonic() - started) * (1 - share) / (share - first_share)
    left = f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
    return f", about {left} left"


def stretch(show: Show, start: float, stop: float) -> Counting:
    """Counts on the part of a bar between two shares."""
    return lambda label, total: nullcontext(
        lambda done: show(f"{label}: {done:,} of {total:,}", start + (stop - start) * done / total)
    )


@contextmanager
def counting(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Counts on a bar of its own."""
    with bar() as show, stretch(show, 0, 1)(label, total) as count:
        yield count
