"""Fills the templates in page/: the verdict's sentences, and report.html."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, label, table_metrics, unit_of
from tta4sr.ingest.dates import format_date
from tta4sr.report import charts
from tta4sr.report.caveats import Note
from tta4sr.report.choice import FEW_REQUESTS, TOLERANCE
from tta4sr.report.roles import Role, finalist_folder, row_label
from tta4sr.report.run_folder import Summary, SweepMetrics
from tta4sr.report.verdict import Verdict


def summarize(
    verdict: Verdict, notes: list[Note], files: list[str], commands: list[str]
) -> Summary:
    """The verdict in words, with the `files` and `commands` that ship its policy."""
    macros: Any = _templates().get_template("verdict.txt").make_module({"v": verdict})
    summary: Summary = {
        "choice": verdict.role,
        "headline": _paragraph(macros.headline()),
        "needs_replay": verdict.needs_replay,
        "gain": _paragraph(macros.gain()),
        "warnings": [note.text for note in notes if note.is_warning] + _items(macros.warnings()),
        "policy": _paragraph(macros.policy()),
        "tta": _paragraph(macros.tta()),
        "judged": _paragraph(macros.judged()),
        "latency": _paragraph(macros.latency()),
        "findings": _items(macros.findings()),
        "files": files,
        "commands": commands,
    }
    if current := _paragraph(macros.current()):
        summary["current"] = current
    if verdict.nightly:
        summary["nightly"] = _paragraph(macros.nightly())
    return summary


def render(metrics: SweepMetrics) -> str:
    """report.html: one file with no script and no outside link, made from metrics.json alone."""
    base, *rows = metrics["policies"]
    families = {
        name: [row for row in rows if charts.family(row) == name] for name in charts.COLOURS
    }
    gains = {row["policy"]: Gain(**row["gain"][MAIN_METRIC]) for row in metrics["policies"]}
    low, high = min(gain.low for gain in gains.values()), max(gain.high for gain in gains.values())
    page = _templates().get_template("page.html")
    return page.render(
        run=metrics,
        summary=metrics["summary"],
        notes=[note for note in map(Note.parse, metrics["notes"]) if not note.is_warning],
        base=base,
        families={name: members for name, members in families.items() if members},
        names={row["policy"]: row_label(row) for row in metrics["policies"]},
        gains=gains,
        place=lambda value: f"{(value - low) / (high - low or 1):.2%}",
        colours=charts.COLOURS,
        charts=charts.draw(metrics),
        unit=unit_of(metrics),
        metrics={m: label(m) for m in table_metrics(metrics)},
    )


@cache
def _templates() -> Environment:
    loader = PackageLoader("tta4sr.report", "page")
    found = Environment(loader=loader, autoescape=select_autoescape(), undefined=StrictUndefined)
    found.globals |= {"Role": Role, "TOLERANCE": TOLERANCE, "FEW_REQUESTS": FEW_REQUESTS}
    found.filters |= {
        "count": "{:,}".format,
        "percent": "{:.0%}".format,
        "share": "{:.1%}".format,
        "metric": "{:.4f}".format,
        "with_interval": "{0}, 95% interval {0.interval}".format,
        "milliseconds": lambda seconds: f"{1000 * seconds:.2f} ms",
        "day": lambda time: format_date(time)[:10],
        "folder": finalist_folder,
        "by_sign": _by_sign,
        "listed": _listed,
        "with_code": _with_code,
        "breakable": _breakable,
    }
    return found


def _paragraph(text: str) -> str:
    return " ".join(text.split())


def _items(text: str) -> list[str]:
    return [_paragraph(item) for item in re.split(r"\n *- ", text)[1:]]


def _by_sign(gain: Gain, better: str, unclear: str, worse: str) -> str:
    return better if gain.low > 0 else worse if gain.high < 0 else unclear


def _listed(phrases: list[str]) -> str:
    *others, last = phrases
    if len(others) > 1:
        return f"{'; '.join(others)}; and {last}"
    return f"{others[0]}, and {last}" if others else last


def _with_code(text: str) -> Markup:
    """Escapes the text, and sets what stands between backticks as code."""
    pieces = enumerate(text.split("`"))
    return Markup().join(
        Markup("<code>%s</code>") % piece if n % 2 else piece for n, piece in pieces
    )


def _breakable(text: str) -> Markup:
    """Lets a policy's text wrap after its punctuation, and not in the middle of a number."""
    return Markup("<wbr>").join(re.split(r"(?<=[:,+])", text))
