"""Tables as files for other programs: Parquet, CSV for spreadsheets, and LaTeX."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tta4sr import storage
from tta4sr.analysis.metrics import MAIN_METRIC, METRICS, Gain, label

TABLES = ("results.csv", "results.tex")


def write_tables(location: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """One Parquet or CSV file, by suffix, written a table at a time and published whole."""
    is_csv = location.lower().endswith(".csv")
    with (
        storage.writing(location) as path,
        (pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter)(path, schema) as writer,
    ):
        for table in tables:
            writer.write_table(_defused(table) if is_csv else table)


def _defused(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run, or that begins with one."""
    columns = [
        pc.replace_substring_regex(column, r"^([=+\-@\t\r'])", r"'\1")
        if pa.types.is_string(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(columns, schema=table.schema)


def export_results(folder: str, rows: list[dict[str, Any]]) -> None:
    """Every test row of a sweep, losers too."""
    gains = [Gain(**row["gain"][MAIN_METRIC]) for row in rows]
    table = pa.table(
        {"role": [", ".join(row["roles"]) for row in rows]}
        | {key: [row[key] for row in rows] for key in ("policy", *METRICS, "seconds")}
        | {f"{MAIN_METRIC}_gain": [gain.value for gain in gains]}
        | {f"{MAIN_METRIC}_gain_low": [gain.low for gain in gains]}
        | {f"{MAIN_METRIC}_gain_high": [gain.high for gain in gains]}
    )
    write_tables(storage.join(folder, TABLES[0]), table.schema, [table])

    header = ["Policy", *map(label, METRICS), f"{label(MAIN_METRIC)} gain", r"95\% interval"]
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline"]
    lines += [" & ".join(header) + r" \\", r"\hline"]
    for row, gain in zip(rows, gains, strict=True):
        cells = [_latex(row["policy"]), *(f"{row[metric]:.4f}" for metric in METRICS)]
        cells += [f"${gain.value:+.4f}$", f"$[{gain.low:+.4f}, {gain.high:+.4f}]$"]
        lines.append(" & ".join(cells) + r" \\")
    lines += [r"\hline", r"\end{tabular}", ""]
    storage.write_bytes(storage.join(folder, TABLES[1]), "\n".join(lines).encode())


def _latex(policy: str) -> str:
    """Policy text holds names and numbers only, so the underscore is all that LaTeX minds."""
    return policy.replace("_", r"\_")
