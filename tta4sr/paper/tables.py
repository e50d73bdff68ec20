"""Fills one of the paper's tables for one dataset, with our results beside the paper's own, and
writes it as Markdown, CSV and LaTeX. A figure is also drawn as a chart."""

import io
import re
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from tta4sr import storage
from tta4sr.evaluation.metrics import MAIN_METRIC, METRICS, Gain, gain_columns, label
from tta4sr.paper.configs import Improvement, Selector, Table
from tta4sr.paper.result_store import Pending, ResultStore, Step
from tta4sr.policy.text import Policy
from tta4sr.report.exports import latex_tabular, latex_text, write_records

Values = dict[str, Any]

NOT_RUN = "not run"
_COLUMNS = {metric: (label(metric), ".4f") for metric in METRICS} | {
    "similarity": ("Similarity", ".4f"),
    "inference_minutes": ("Inference, min", ".2f"),
    "training_minutes": ("Training, min", ".1f"),
    "users": ("Users", ",.0f"),
    "items": ("Items", ",.0f"),
    "interactions": ("Interactions", ",.0f"),
    "mean_length": ("Mean length", ".1f"),
    "sparsity": ("Sparsity", ".2%"),
}
_LLM_NOTE = "The llm rows have the settings of the influence rows, and only labelled users."
_COLUMN_NOTES = {
    "similarity": "Similarity is the cosine of the mean view's state and the original's, one seed.",
    "inference_minutes": "Inference is one pass, summed over actors. Ours leaves out the search "
    "for nearest items, which is done once and not per view.",
}


@dataclass(frozen=True)
class Line:
    group: str  # the backbone, and the selector if there are several
    method: str
    ours: Values  # empty if not run
    paper: Values
    is_improvement: bool = False  # its values are relative gains, not metrics
    steps: tuple[Step, ...] = ()  # what must be done next

    @property
    def gain(self) -> Gain | None:
        """The gain over no TTA, on the same model and users."""
        is_augmented = self.ours.get("policy", "none") != "none"
        return Gain(**self.ours["gain"][MAIN_METRIC]) if is_augmented else None


@dataclass
class Sheet:
    """A table, filled in for one dataset."""

    name: str
    table: Table
    dataset: str
    lines: list[Line] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set

    @property
    def steps(self) -> list[Step]:
        return [step for line in self.lines for step in line.steps]

    @property
    def heading(self) -> str:
        return f"{self.name.replace('-', ' ').capitalize()}, {self.dataset}: {self.table.title}"


def fill(name: str, table: Table, store: ResultStore, backbones: list[str]) -> Sheet:
    """Rows outside `backbones` are shown if they are done, but are never run."""
    sheet = Sheet(name, table, store.dataset.manifest["name"])
    if table.statistics:
        sheet.lines.append(_statistics(table, store))
    for selector, backbone in product(table.selectors, table.backbones):
        _add_group(sheet, store, backbone, selector, backbone in backbones)
    if "llm" in table.selectors:
        sheet.notes[_LLM_NOTE if store.llm else "The llm rows need --llm."] = None
    sheet.notes |= {
        _COLUMN_NOTES[column]: None for column in table.columns if column in _COLUMN_NOTES
    }
    if table.rows:
        tuned = f"{store.tune_users:,}" if store.tune_users else "all"
        scope = f"Settings are chosen on {tuned} validation users."
        sheet.notes[f"Ours (the paper's). Means of {store.seeds} seed(s) of TTA. {scope}"] = None
    return sheet


def _add_group(
    sheet: Sheet, store: ResultStore, backbone: str, selector: Selector, is_wanted: bool
) -> None:
    table = sheet.table
    group = f"{backbone}, {selector}" if len(table.selectors) > 1 else backbone
    printed = table.paper.get(store.paper_name or "", {}).get(backbone, {})
    paper = {row: dict(zip(table.columns, printed[row], strict=True)) for row in printed}
    found: dict[str, Values] = {}
    for row in table.rows:
        steps: tuple[Step, ...] = ()
        try:
            if selector != "llm" or store.llm:
                result = found[row] = store.result(table, backbone, row, selector)
                sheet.notes[result["origin"]] = None
                if result["labelled_by"]:
                    sheet.notes[f"{group}: key interactions {result['labelled_by']}."] = None
        except Pending as pending:
            steps = pending.steps if is_wanted else ()
        sheet.lines.append(Line(group, row, found.get(row, {}), paper.get(row, {}), steps=steps))
    for row, improvement in table.improvements.items():
        sheet.lines.append(Line(group, row, improved(improvement, found), paper.get(row, {}), True))


def improved(improvement: Improvement, found: dict[str, Values]) -> Values:
    if not found.keys() >= {*improvement.of, *improvement.over}:
        return {}
    shares = {}
    for metric in METRICS:
        best, rival = (
            max(found[row][metric] for row in rows) for rows in (improvement.of, improvement.over)
        )
        shares[metric] = best / rival - 1 if rival else None
    return shares


def _statistics(table: Table, store: ResultStore) -> Line:
    manifest = store.dataset.manifest
    users, items, events = manifest["users"], manifest["items"], manifest["interactions"]
    ours = users, items, events, events / users, 1 - events / (users * items)
    printed = table.statistics.get(store.paper_name or "", [])
    paper = dict(zip(table.columns, printed, strict=False))
    return Line("", manifest["name"], dict(zip(table.columns, ours, strict=True)), paper)


def write(sheet: Sheet, folder: str) -> list[str]:
    stem = storage.join(folder, sheet.name)
    write_records(f"{stem}.csv", records(sheet))
    contents = {f"{stem}.md": markdown(sheet).encode(), f"{stem}.tex": latex(sheet).encode()}
    if sheet.table.curve:
        contents[f"{stem}.png"] = _chart(sheet, sheet.table.curve)
    for location, content in contents.items():
        storage.write_bytes(location, content)
    return [f"{stem}.csv", *contents]


def records(sheet: Sheet) -> list[dict[str, Any]]:
    rows = []
    for line in sheet.lines:
        row: dict[str, Any] = {"table": sheet.name, "dataset": sheet.dataset, "model": line.group}
        row |= {"method": line.method, "status": "measured" if line.ours else NOT_RUN}
        row["policy"] = line.ours.get("policy", "")
        for column in sheet.table.columns:
            for name, values in {column: line.ours, f"paper_{column}": line.paper}.items():
                row[name] = None if values.get(column) is None else float(values[column])
        row |= gain_columns(line.gain)
        row["ranked_users"] = line.ours.get("users") if row["policy"] else None
        row |= {"origin": line.ours.get("origin", ""), "keys": line.ours.get("labelled_by", "")}
        rows.append(row)
    return rows


def markdown(sheet: Sheet) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&])", r"\\\1", " ".join(text.split()))

    header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in _grid(sheet))
    rule = "|---" * len(_grid(sheet)[0]) + "|"
    notes = [f"- {escaped(note)}" for note in sheet.notes]
    return "\n".join([f"### {escaped(sheet.heading)}", "", header, rule, *rows, "", *notes, ""])


def latex(sheet: Sheet) -> str:
    caption = latex_text(" ".join([f"{sheet.heading}.", *sheet.notes]))
    tabular = latex_tabular([list(map(latex_text, row)) for row in _grid(sheet)], "l")
    return f"\\begin{{table*}}\n\\caption{{{caption}}}\n{tabular}\\end{{table*}}\n"


def _grid(sheet: Sheet) -> list[list[str]]:
    """The header and the rows. A column that is empty in every row is left out."""
    columns = sheet.table.columns
    header = ["Model", "Method", "Setting", *(_COLUMNS[column][0] for column in columns)]
    header.append(f"{label(MAIN_METRIC)} gain, 95% interval")
    rows = []
    for line in sheet.lines:
        interval = line.gain.interval if line.gain and MAIN_METRIC in columns else ""
        cells = [_cell(line, column) for column in columns]
        rows.append([line.group, line.method, _setting(line), *cells, interval])
    kept = [number for number in range(len(header)) if any(row[number] for row in rows)]
    return [[row[number] for number in kept] for row in [header, *rows]]


def _cell(line: Line, column: str) -> str:
    style = "+.1%" if line.is_improvement else _COLUMNS[column][1]
    ours, paper = line.ours.get(column), line.paper.get(column)
    texts = [] if ours is None else [format(ours, style)]
    if paper is not None:
        texts.append(f"({paper:{'.1f' if column.endswith('minutes') else style}})")
    return " ".join(texts)


def _setting(line: Line) -> str:
    if not line.ours:
        return NOT_RUN
    if ":" in line.method or "policy" not in line.ours:
        return ""
    parts = Policy.parse(line.ours["policy"]).parts
    if len(parts) > 1:
        return f"a blend of {len(parts)} parts"
    hidden = "m", "m_hidden", "positions"  # left at defaults, or clear from the method's name
    return ", ".join(f"{key} {value:g}" for key, value in parts[0].settings if key not in hidden)


def _chart(sheet: Sheet, setting: str) -> bytes:
    from matplotlib.figure import Figure

    groups = sheet.table.backbones
    figure = Figure((4 * len(groups), 3), layout="constrained")
    for axes, group in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
        points = {}
        for line in (line for line in sheet.lines if line.group == group and line.ours):
            settings = dict(Policy.parse(line.ours["policy"]).parts[0].settings)
            if setting in settings:
                points[settings[setting]] = line.ours[MAIN_METRIC]
            else:
                axes.axhline(line.ours[MAIN_METRIC], color="grey", linestyle="--")
        axes.plot(list(points), list(points.values()), marker="o")
        title = group if points else f"{group}: {NOT_RUN}"
        axes.set(title=title, xlabel=setting, ylabel=f"test {label(MAIN_METRIC)}")
    figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    return image.getvalue()
