"""Tables as files for other programs: Parquet, CSV for spreadsheets, and LaTeX."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tta4sr import storage
from tta4sr.errors import InputError
from tta4sr.evaluation.metrics import (
    MAIN_METRIC,
    Gain,
    every_metric,
    gain_columns,
    label,
    table_metrics,
    unit_of,
)
from tta4sr.report.roles import short_names

TABLES = ("results.csv", "results.tex")
_LATEX = {"α": r"$\alpha$", "β": r"$\beta$", "\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}"}


def check_table_destination(out: str, inputs: Iterable[str | None]) -> None:
    if not out.lower().endswith((".parquet", ".csv")):
        raise InputError(f"--out {out} must end in .parquet or .csv")
    storage.check_file_destination(out, inputs)


def write_tables(location: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """One Parquet or CSV file, by suffix, written a table at a time and published whole."""
    is_csv = location.lower().endswith(".csv")
    with (
        storage.writing(location) as path,
        (pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter)(path, schema) as writer,
    ):
        for table in tables:
            writer.write_table(_escape_formulas(table) if is_csv else table)


def _escape_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run, or that begins with one."""
    columns = [
        pc.replace_substring_regex(column, r"^([=+\-@\t\r'])", r"'\1")
        if pa.types.is_string(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(columns, schema=table.schema)


def write_records(location: str, records: list[dict[str, Any]]) -> None:
    table = pa.Table.from_pylist(records)
    write_tables(location, table.schema, [table])


def export_results(folder: str, manifest: Mapping[str, Any]) -> None:
    """Write every row of a run as CSV and as LaTeX. Gains need a row for the baseline."""
    records = []
    for row in manifest["policies"]:
        record: dict[str, Any] = {"role": ", ".join(row["roles"])} if "roles" in row else {}
        record |= {key: row[key] for key in ("policy", *every_metric(manifest["k"]), "seconds")}
        record |= gain_columns(Gain(**row["gain"][MAIN_METRIC]) if "gain" in row else None)
        records.append(record | {f"{MAIN_METRIC}_sd": row.get("sd", {}).get(MAIN_METRIC)})
    write_records(storage.join(folder, TABLES[0]), records)
    storage.write_bytes(storage.join(folder, TABLES[1]), _latex_table(manifest).encode())


def _latex_table(run: Mapping[str, Any]) -> str:
    """A float to paste into a paper. It needs no package."""
    rows, metrics, unit = run["policies"], table_metrics(run), unit_of(run)
    names = {row["policy"]: name for row, name in zip(rows, short_names(rows), strict=True)}
    best = {metric: max(round(row[metric], 4) for row in rows) for metric in metrics}
    cells = [["Policy", *map(label, metrics)]]
    cells += [
        [latex_text(names[row["policy"]]), *(_latex_figure(row, m, best[m]) for m in metrics)]
        for row in rows
    ]
    caption = latex_text(
        f"{run['model']['name']} on {run['dataset']['name']}, over "
        f"{run['counts']['requests']:,} {run['split']} {unit}. The best of each column is in bold."
    )
    if MAIN_METRIC in metrics and any("sd" in row for row in rows):
        caption += rf" $\pm$ gives the standard deviation over {len(run['seeds'])} seeds."
    if "gain" in rows[0]:
        caption += (
            rf" $*$ is better and $\dagger$ worse than {latex_text(names[run['baseline']])}"
            " (paired $t$-test over users, $p < 0.05$)."
        )
    begin = rf"\begin{{table*}} \centering \small \caption{{{caption}}}"
    return f"{begin}\n{latex_tabular(cells, 'l')}\\end{{table*}}\n"


def _latex_figure(row: dict[str, Any], metric: str, best: float) -> str:
    text = rf"\textbf{{{best:.4f}}}" if round(row[metric], 4) == best else f"{row[metric]:.4f}"
    if gain := row.get("gain", {}).get(metric):
        text += "$^*$" if gain["low"] > 0 else r"$^\dagger$" if gain["high"] < 0 else ""
    if metric == MAIN_METRIC and "sd" in row:
        text += rf" {{\scriptsize $\pm${row['sd'][metric]:.4f}}}"
    return text


def latex_text(text: str) -> str:
    return re.sub(r"[αβ\\~^&%$#_{}]", lambda m: _LATEX.get(m[0], f"\\{m[0]}"), text)


def latex_tabular(cells: list[list[str]], align: str) -> str:
    """The first row is the header. `align` is for every column but the first."""
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    begin = rf"\begin{{tabular}}{{l{align * (len(cells[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])
