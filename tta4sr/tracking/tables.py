"""Records in MLflow the tables that `reproduce` wrote."""

import time

from tta4sr import storage
from tta4sr.paper.reproduction.rendering import records
from tta4sr.paper.reproduction.sheets import Sheet
from tta4sr.tracking.tracker import Finished, Tracker

_PARAMS = "model", "method", "policy", "ranked_users", "origin", "keys"


def record_tables(written: list[tuple[Sheet, list[str]]]) -> Tracker:
    """A run per table with its files, and a nested run per measured row.

    A table collects work from many commands, so these runs have no duration.
    """
    tracker, tags, now = Tracker(), {"tta4sr.kind": "reproduction"}, time.time()
    for sheet, files in written:
        shared, rows = {"table": sheet.name, "dataset": sheet.dataset}, records(sheet)
        table, name = storage.digest([files, rows]), f"{sheet.name} on {sheet.dataset}"
        artifacts = dict.fromkeys(files, "")
        parent = tracker.record(Finished(table, name, now, 0, shared, {}, tags, artifacts))
        for number, (line, row) in enumerate(zip(sheet.lines, rows, strict=True)):
            if line.ours and not line.is_improvement:  # its percentages would look like metrics
                params = shared | {key: row[key] for key in _PARAMS}
                metrics = {key: value for key, value in row.items() if isinstance(value, float)}
                name = f"{line.group} {line.method}".strip()
                run = Finished(f"{table}-{number}", name, now, 0, params, metrics, tags)
                tracker.record(run, parent)
    return tracker
