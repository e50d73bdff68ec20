"""`compare`: each run against the first, request by request."""

import re
from collections.abc import Sequence
from itertools import cycle
from typing import Any

from rich import box
from rich.table import Table

from tta4sr import limits, storage
from tta4sr.core.accuracy import KINDS
from tta4sr.errors import InputError
from tta4sr.evaluation.metrics import Gain, label
from tta4sr.report.comparison import Pair, Run
from tta4sr.report.exports import check_table_destination, write_records
from tta4sr.report.run_folder import row_label
from tta4sr.workflows import console


def compare_runs(
    runs: Sequence[str], tta: Sequence[str], metric: Sequence[str], out: str | None
) -> list[dict[str, Any]]:
    if len(runs) < 2:
        raise InputError("give at least two runs; to compare rows of one, give it twice with --tta")
    if len(tta) not in (0, 1, len(runs)):
        raise InputError(f"give --tta once, or once for each of the {len(runs)} runs")
    for name in metric:
        _check_metric(name)
    base, *others = opened = [Run.open(given) for given in runs]
    if out:
        check_table_destination(out := storage.resolve_output(out), (run.folder for run in opened))
    if tta:
        base_row, *rows = (run.row(wanted) for run, wanted in zip(opened, cycle(tta)))
        pairs = [Pair(base, base_row, *other) for other in zip(others, rows, strict=True)]
    else:
        pairs = [pair for run in others for pair in Pair.by_default(base, run)]

    found = [(pair, record) for pair in pairs for record in pair.differences(metric)]
    _show(found)
    for pair in pairs:
        if rules := pair.differing_rules:
            sides = _side(pair.run, pair.row), _side(pair.base, pair.base_row)
            console.warn(f"{' and '.join(sides)} differ in their {' and '.join(rules)} too")
    compared = sum(pair.run is others[-1] for pair in pairs)
    if not tta and max(len(run.rows) for run in opened) > compared:
        console.say("The runs have other rows too; name them with --tta.")
    records = [record for _, record in found]
    if out:
        write_records(out, records)
    return records


def _check_metric(name: str) -> None:
    match = re.fullmatch(rf"({'|'.join(KINDS)})_at_([1-9][0-9]{{0,8}})", name)
    if name != "mrr" and not (match and int(match[2]) <= limits.TOP):
        forms = ", ".join(f"{kind}_at_K" for kind in KINDS)
        raise InputError(f"--metric {name[:40]!r} is not mrr or {forms}, with K to {limits.TOP:,}")


def _side(run: Run, row: dict[str, Any]) -> str:
    return f"{run.name}: {row_label(row)}"


def _show(found: list[tuple[Pair, dict[str, Any]]]) -> None:
    table = Table("run", "against", "metric", box=box.SIMPLE_HEAD, pad_edge=False)
    for header in "from", "to", "difference", "95% interval", "p":
        table.add_column(header, justify="right", no_wrap=True)
    for pair, record in found:
        gain = Gain(*(record[key] for key in ("difference", "low", "high", "baseline")))
        p_value = f"{record['p_value']:.4f}" if record["p_value"] >= 0.0001 else "<0.0001"
        sides = _side(pair.run, pair.row), _side(pair.base, pair.base_row)
        figures = f"{gain.baseline:.4f}", f"{gain.reached:.4f}", str(gain), gain.interval, p_value
        table.add_row(*sides, label(record["metric"]), *figures)
    console.show(table)
    console.say(f"Paired over {record['requests']:,} requests of {record['users']:,} users.")
