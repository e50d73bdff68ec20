"""The report's charts, as inline SVG, each with a sentence on what it shows."""

import io
import textwrap
from collections.abc import Iterator, Mapping
from itertools import cycle, groupby
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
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
_LEAST_SPAN = (
    0.1  # of a curve's axis, as a share of its top, so that chance looks as small as it is
)
_GROUPS = {
    "history_length": ("History length", "histories of {} items"),
    "target_popularity": ("The target's training events", "targets with {} training events"),
}
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Chart(NamedTuple):
    svg: str
    finding: str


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
            "replay": [*_over_time_chart(manifest), *_refresh_chart(manifest)],
            "curves": [*_setting_charts(manifest["validation"]["trials"])],
            "gains": [
                *(_group_chart(groups[key], *words, unit) for key, words in _GROUPS.items()),
                *_cost_chart(rows, manifest["policies"][0]["seconds"]),
            ],
        }


def _axes(x: str, y: str, height: float = 2.6) -> Axes:
    return Figure((_WIDTH, height), layout="constrained").add_subplot(xlabel=x, ylabel=y)


def _chart(axes: Axes, finding: str) -> Chart:
    text = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", metadata=no_metadata)  # type: ignore[union-attr]
    return Chart(text.getvalue()[text.getvalue().index("<svg") :], finding)


def _over_time_chart(manifest: Mapping[str, Any]) -> Iterator[Chart]:
    """N@10 as the model ages."""
    if not (course := manifest.get("over_time")) or len(course["starts"]) < 2:
        return
    axes = _axes("", f"Test N@10, in steps of {course['step']}")
    starts, requests = np.array(course["starts"], "datetime64[ns]"), np.array(course["requests"])
    colours = {"frozen": _GREY, "chosen": COLOURS["Blends"], "retrained": COLOURS["Retrained"]}
    halves, changes = np.array_split(np.arange(len(starts)), 2), []
    for name, values in course[MAIN_METRIC].items():
        axes.plot(starts, values, "o-", color=colours[name], markersize=3, label=name)
        early, late = (np.average(np.take(values, h), weights=requests[h]) for h in halves)
        changes.append(f"{name} goes from {early:.4f} to {late:.4f}")
    ticks = starts[[0, len(starts) // 2, -1]]
    labels = np.datetime_as_string(ticks, "m" if course["step"].endswith("h") else "D")
    axes.set_xticks(ticks, [text.replace("T", "\n") for text in labels])
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    yield _chart(axes, f"From the test's first half to its second, {', and '.join(changes)}.")


def _refresh_chart(manifest: Mapping[str, Any]) -> Iterator[Chart]:
    if len(points := manifest.get("by_refresh", [])) < 2:
        return
    axes = _axes("Time between refreshes", "Test N@10 of the chosen policy")
    intervals, values = ([p[key] for p in points] for key in ("refresh_every", MAIN_METRIC))
    axes.plot(intervals, values, "o-", color=COLOURS["Blends"])
    frozen = manifest["policies"][0][MAIN_METRIC]
    axes.axhline(frozen, color=_GREY, linestyle="--", label="frozen model")
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    slowest = "no refresh" if intervals[-1] == "never" else f"one every {intervals[-1]}"
    fastest = f"The policy scores {values[0]:.4f} with a refresh every {intervals[0]}"
    yield _chart(axes, f"{fastest}, and {values[-1]:.4f} with {slowest}.")


def _cost_chart(rows: list[Row], base_seconds: float) -> Iterator[Chart]:
    if not (contenders := [row for row in rows if row["stored"] or Role.CHOSEN in row["roles"]]):
        return
    axes = _axes("Scoring time, as a multiple of none's", "Gain in N@10", 2.4 + len(contenders) / 5)
    points = []
    for row, marker in zip(contenders, cycle("osD^vP*X<>ph")):
        cost, gain = row["seconds"] / base_seconds, row["gain"][MAIN_METRIC]["value"]
        name = textwrap.fill(row_label(row), 40)
        axes.plot(cost, gain, marker, color=COLOURS[family(row)], label=name)
        points.append((gain, cost, row_label(row)))
    axes.axhline(0, color=_GREY, linewidth=1)
    axes.set_xlim(left=0)
    axes.figure.legend(loc="outside lower left", frameon=False, handletextpad=0)
    gain, cost, name = max(points)
    yield _chart(
        axes, f"The best on the test is {name}: {gain:+.4f}, at {cost:.1f} times the time."
    )


def _setting_charts(trials: list[Row]) -> Iterator[Chart]:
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
        axes = _axes(f"{name}: {', '.join(varied)}", "N@10 on the search half")
        axes.plot([score for _, score in points], "o-", color="#2563eb")
        labels = ["\n".join(format_value(values[key]) for key in varied) for values in settings]
        step = -(-len(points) // 6)
        axes.set_xticks(range(0, len(points), step), labels[::step])
        axes.axhline(plain := complete[0][MAIN_METRIC], color=_GREY, linestyle="--", label="none")
        low, high = axes.get_ylim()
        margin = max(0, _LEAST_SPAN * high - (high - low)) / 2
        axes.set_ylim(low - margin, high + margin)
        axes.legend(frameon=False)
        best, score = max(points, key=lambda point: point[1])
        setting = ", ".join(f"{key}={format_value(dict(best.settings)[key])}" for key in varied)
        yield _chart(
            axes, f"{name} does best at {setting}: {score:.4f}, against {plain:.4f} for none."
        )


def _group_chart(groups: list[Row], title: str, members: str, unit: str) -> Chart:
    axes = _axes("Gain in N@10", title)
    for place, group in enumerate(groups):
        gain = Gain(**group["gain"])
        axes.errorbar(gain.value, place, xerr=gain.high - gain.value, fmt="o", color="#111827")
    labels = [f"{_span([group])}\n{group['users']:,} {unit}" for group in groups]
    axes.set_yticks(range(len(groups)), labels)
    axes.locator_params("x", nbins=3)
    axes.axvline(0, color=_GREY, linewidth=1)
    axes.margins(y=0.1)
    changes = [
        "rises" if g["gain"]["low"] > 0 else "falls" if g["gain"]["high"] < 0 else "is about level"
        for g in groups
    ]
    found = []
    for change, run in groupby(zip(changes, groups, strict=True), key=lambda pair: pair[0]):
        own = [group for _, group in run]
        share = sum(g["users"] for g in own) / sum(g["users"] for g in groups)
        found.append(f"{change} for {members.format(_span(own))} ({share:.0%} of {unit})")
    if len(found) == 1:
        best = max(groups, key=lambda group: group["gain"]["value"])
        found = [f"{changes[0]} in every group", f"does best for {members.format(_span([best]))}"]
    return _chart(axes, f"N@10 {', and '.join(found)}.")


def _span(groups: list[Row]) -> str:
    return "-".join(dict.fromkeys([f"{groups[0]['from']:,}", f"{groups[-1]['to']:,}"]))
