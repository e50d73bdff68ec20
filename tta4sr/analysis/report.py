"""report.html: one file with no script and no outside link, made from metrics.json alone."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tta4sr.analysis import charts
from tta4sr.analysis.metrics import METRICS, Gain, label
from tta4sr.analysis.run_folder import row_label


def render(manifest: dict[str, Any]) -> str:
    loader = PackageLoader("tta4sr.analysis", ".")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    base, *rows = manifest["policies"]
    families = {
        name: [row for row in rows if charts.family(row) == name] for name in charts.COLOURS
    }
    return pages.get_template("report.html").render(
        run=manifest,
        base=base,
        families={name: members for name, members in families.items() if members},
        names={row["policy"]: row_label(row) for row in manifest["policies"]},
        colours=charts.COLOURS,
        charts=charts.draw(manifest),
        metrics={metric: label(metric) for metric in METRICS},
        Gain=Gain,
    )
