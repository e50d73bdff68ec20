"""The report's charts, as inline SVG."""

import io
from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, unit_of
from tta4sr.policy.text import Part, Policy, format_value
from tta4sr.report.roles import Role, row_label

Row = dict[str, Any]

COLOURS = {
    "The paper's operators": "#2563eb",
    "Other views": "#0891b2",
    "Controls": "#9333ea",
    "Evidence alone, no model": "#d97706",
    "Blends": "#059669",
    "Kept current": "#db2777",
    "Lists made at each refresh": "#6b7280",
    "Retrained": "#dc2626",
}
_GREY = "#6b7280"
_WIDTH = 3.3  # inches. So narrow that the text stays legible on a phone
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def family(row: Row) -> str:
    if Role.NIGHTLY in row["roles"]:
        return "Lists made at each refresh"
    if "runs_policy" in row:
        return "Retrained"
    policy = Policy.parse(row["policy"])
    if policy.scopes:
        return "Kept current"
    if {Role.CONTROL, Role.PRIORS} & {*row["roles"]}:
        return "Controls"
    if not policy.evidence:
        is_papers = all(part.traits.in_paper for part in policy.parts)
        return "The paper's operators" if is_papers else "Other views"
    return "Blends" if policy.uses_model else "Evidence alone, no model"


def draw(manifest: Mapping[str, Any]) -> dict[str, Any]:
    rows = [row for row in manifest["policies"] if row["policy"] != "none"]
    rows.sort(key=lambda row: list(COLOURS).index(family(row)))
    groups, unit = manifest["breakdown"], unit_of(manifest)
    with mpl.rc_context(_STYLE):
        return {
            "cost": _svg(_cost_chart(rows, manifest["policies"][0]["seconds"])),
            "replay": [_svg(axes) for axes in _replay_charts(manifest)],
            "curves": [_svg(axes) for axes in _setting_charts(manifest["validation"]["trials"])],
            "groups": [
                _svg(_group_chart(groups["history_length"], "History length", unit)),
                _svg(
                    _group_chart(groups["target_popularity"], "The target's training events", unit)
                ),
            ],
        }


def _axes(x: str, y: str, height: float = 2.6) -> Axes:
    return Figure((_WIDTH, height), layout="constrained").add_subplot(xlabel=x, ylabel=y)


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", metadata=no_metadata)  # type: ignore[union-attr]
    return text.getvalue()[text.getvalue().index("<svg") :]


def _replay_charts(manifest: Mapping[str, Any]) -> Iterator[Axes]:
    """N@10 as the model ages, and against the time between refreshes."""
    if course := manifest.get("over_time"):
        axes = _axes("", f"Test N@10, in steps of {course['step']}")
        starts = np.array(course["starts"], "datetime64[ns]")
        colours = {"frozen": _GREY, "chosen": COLOURS["Blends"], "retrained": COLOURS["Retrained"]}
        for name, values in course[MAIN_METRIC].items():
            axes.plot(starts, values, "o-", color=colours[name], markersize=3, label=name)
        axes.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
        axes.set_ylim(bottom=0)
        axes.legend(frameon=False)
        yield axes
    if points := manifest.get("by_refresh"):
        axes = _axes("Time between refreshes", "Test N@10 of the chosen policy")
        intervals, values = ([p[key] for p in points] for key in ("refresh_every", MAIN_METRIC))
        axes.plot(intervals, values, "o-", color=COLOURS["Blends"])
        frozen = manifest["policies"][0][MAIN_METRIC]
        axes.axhline(frozen, color=_GREY, linestyle="--", label="frozen model")
        axes.set_ylim(bottom=0)
        axes.legend(frameon=False)
        yield axes


def _cost_chart(rows: list[Row], base_seconds: float) -> Axes:
    contenders = [row for row in rows if row["stored"] or Role.CHOSEN in row["roles"]]
    axes = _axes("Scoring time, as a multiple of none's", "Gain in N@10", 2.4 + len(contenders) / 5)
    for row, marker in zip(contenders, cycle("osD^vP*X<>ph")):
        point = row["seconds"] / base_seconds, row["gain"][MAIN_METRIC]["value"]
        axes.plot(*point, marker, color=COLOURS[family(row)], label=row_label(row)[:40])
    axes.axhline(0, color=_GREY, linewidth=1)
    axes.set_xlim(left=0)
    if contenders:
        axes.figure.legend(loc="outside lower left", frameon=False, handletextpad=0)
    return axes


def _setting_charts(trials: list[Row]) -> Iterator[Axes]:
    """A chart per operator, and one over m, the number of views. Each needs three trials."""
    series: dict[tuple[str, bool], list[tuple[Part, float]]] = {}
    complete = [trial for trial in trials if trial["status"] == "complete"]
    scores = {
        Policy.parse(trial["policy"]).parts[0]: trial[MAIN_METRIC] for trial in complete[::-1]
    }
    for trial in complete[1:]:
        if trial["stage"] in ("operators", "m"):
            (part,) = Policy.parse(trial["policy"]).parts
            series.setdefault((part.name, trial["stage"] == "m"), []).append((part, scores[part]))
    for (name, over_m), points in series.items():
        if over_m:  # add the first stage's trial that differs from these only in m
            same = points[0][0].with_settings(m=0)
            points += [p for p in series[name, False] if p[0].with_settings(m=0) == same]
        points.sort(key=lambda point: point[0].settings)
        settings = [dict(part.settings) for part, _ in points]
        varied = [key for key in settings[0] if len({values[key] for values in settings}) > 1]
        if len(points) < 3:
            continue
        axes = _axes(f"{name}: {', '.join(varied)}", "Validation N@10")
        axes.plot([score for _, score in points], "o-", color="#2563eb")
        labels = ["\n".join(format_value(values[key]) for key in varied) for values in settings]
        step = -(-len(points) // 6)
        axes.set_xticks(range(0, len(points), step), labels[::step])
        axes.axhline(complete[0][MAIN_METRIC], color=_GREY, linestyle="--", label="none")
        axes.legend(frameon=False)
        yield axes


def _group_chart(groups: list[Row], title: str, unit: str) -> Axes:
    axes = _axes("Gain in N@10", title)
    for place, group in enumerate(groups):
        gain = Gain(**group["gain"])
        axes.errorbar(gain.value, place, xerr=gain.high - gain.value, fmt="o", color="#111827")
    spans = ["-".join(dict.fromkeys([f"{g['from']:,}", f"{g['to']:,}"])) for g in groups]
    labels = [f"{span}\n{g['users']:,} {unit}" for span, g in zip(spans, groups, strict=True)]
    axes.set_yticks(range(len(groups)), labels)
    axes.locator_params("x", nbins=3)
    axes.axvline(0, color=_GREY, linewidth=1)
    axes.margins(y=0.1)
    return axes
