"""report.html: one file with no script and no outside link, made from metrics.json alone."""

import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, label, table_metrics
from tta4sr.report import charts
from tta4sr.report.caveats import as_warning
from tta4sr.report.run_folder import row_label


def render(manifest: dict[str, Any]) -> str:
    loader = PackageLoader("tta4sr.report", "page")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"count": "{:,}".format, "share": "{:.1%}".format, "metric": "{:.4f}".format}
    pages.filters |= {"with_code": _with_code, "breakable": _breakable}
    base, *rows = manifest["policies"]
    families = {
        name: [row for row in rows if charts.family(row) == name] for name in charts.COLOURS
    }
    gains = {row["policy"]: Gain(**row["gain"][MAIN_METRIC]) for row in manifest["policies"]}
    low, high = min(gain.low for gain in gains.values()), max(gain.high for gain in gains.values())
    return pages.get_template("report.html").render(
        run=manifest,
        summary=manifest["summary"],
        notes=[note for note in manifest["notes"] if not as_warning(note)],
        base=base,
        families={name: members for name, members in families.items() if members},
        names={row["policy"]: row_label(row) for row in manifest["policies"]},
        gains=gains,
        place=lambda value: f"{(value - low) / (high - low or 1):.2%}",
        colours=charts.COLOURS,
        charts=charts.draw(manifest),
        metrics={m: label(m) for m in table_metrics(manifest["k"], "replay" in manifest)},
    )


def _with_code(text: str) -> Markup:
    """Escapes the text, and sets what stands between backticks as code."""
    pieces = enumerate(text.split("`"))
    return Markup().join(
        Markup("<code>%s</code>") % piece if n % 2 else piece for n, piece in pieces
    )


def _breakable(text: str) -> Markup:
    """Lets a policy's text wrap after its punctuation, and not in the middle of a number."""
    return Markup("<wbr>").join(re.split(r"(?<=[:,+])", text))
