"""Records in MLflow the tables that `reproduce` wrote."""

from tta4sr.reproduction.rendering import records
from tta4sr.reproduction.sheets import Sheet
from tta4sr.tracking.tracker import Tracker

_PARAMS = "model", "method", "policy", "ranked_users", "origin", "keys"


def record_tables(written: list[tuple[Sheet, list[str]]]) -> Tracker:
    """A run per table with its files, and a nested run per measured row."""
    tracker, tags = Tracker(), {"tta4sr.kind": "reproduction"}
    for sheet, files in written:
        shared = {"table": sheet.name, "dataset": sheet.dataset}
        parent = tracker.start(f"{sheet.name} on {sheet.dataset}", shared, tags)
        for line, record in zip(sheet.lines, records(sheet), strict=True):
            if line.ours and not line.is_improvement:  # its percentages would look like metrics
                params = shared | {key: record[key] for key in _PARAMS}
                run = tracker.start(f"{line.group} {line.method}".strip(), params, tags, parent)
                tracker.add_metrics(run, {k: v for k, v in record.items() if isinstance(v, float)})
                tracker.finish(run)
        tracker.finish(parent, files)
    return tracker
