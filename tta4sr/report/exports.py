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
)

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
    """Write every row of a run as CSV and as LaTeX. Gains need a row for `none`."""
    rows, shown = manifest["policies"], table_metrics(manifest)
    header = ["Policy", *map(label, shown)]
    header += [f"{label(MAIN_METRIC)} gain", r"95\% interval"] * ("gain" in rows[0])
    records, cells = [], [header]
    for row in rows:
        gain = Gain(**row["gain"][MAIN_METRIC]) if "gain" in row else None
        record: dict[str, Any] = {"role": ", ".join(row["roles"])} if "roles" in row else {}
        record |= {key: row[key] for key in ("policy", *every_metric(manifest["k"]), "seconds")}
        records.append(record | gain_columns(gain))
        cells.append([latex_text(row["policy"]), *(f"{row[metric]:.4f}" for metric in shown)])
        if gain:
            cells[-1] += [f"${gain.value:+.4f}$", f"$[{gain.low:+.4f}, {gain.high:+.4f}]$"]
    write_records(storage.join(folder, TABLES[0]), records)
    storage.write_bytes(storage.join(folder, TABLES[1]), latex_tabular(cells, "r").encode())


def latex_text(text: str) -> str:
    return re.sub(r"[αβ\\~^&%$#_{}]", lambda m: _LATEX.get(m[0], f"\\{m[0]}"), text)


def latex_tabular(cells: list[list[str]], align: str) -> str:
    """The first row is the header. `align` is for every column but the first."""
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    begin = rf"\begin{{tabular}}{{l{align * (len(cells[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])
