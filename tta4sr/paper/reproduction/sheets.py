"""Fills a sheet: one of the paper's tables for one dataset, with our results beside its own."""

from dataclasses import dataclass, field
from itertools import product
from typing import Any

from tta4sr.evaluation.metrics import MAIN_METRIC, METRICS, Gain
from tta4sr.paper.reproduction.configs import Improvement, Selector, Table
from tta4sr.paper.reproduction.result_store import ResultStore
from tta4sr.paper.reproduction.steps import Pending, Step

Values = dict[str, Any]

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
    name: str
    table: Table
    dataset: str
    lines: list[Line] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set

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
