"""Log -> k-core -> split -> a DATASET folder."""

import hashlib
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from tta4sr import storage
from tta4sr.data import dataset
from tta4sr.data.options import DatasetOptions, LogOptions
from tta4sr.errors import InputError


def build_dataset(
    log: str, out: str, reading: LogOptions, options: DatasetOptions, name: str
) -> dict[str, Any]:
    fields = pl.col("line").str.extract_all(r"\S+")
    events = (
        pl.DataFrame({"line": storage.read_bytes(log).decode().splitlines()})
        .select(user=fields.list.first(), item=fields.list.slice(1))
        .explode("item")
        .drop_nulls()
        .with_row_index("row")
    )
    before = {"rows": len(events), "users": events["user"].n_unique()}
    enough = [pl.len().over(column) >= options.min_count for column in ("user", "item")]
    while len(core := events.filter(enough)) < len(events):
        events = core
    if events.is_empty():
        raise InputError(f"{log} has no {options.min_count}-core; lower --min-count")
    users, items = (
        events.select(pl.col(column).unique()).sort(pl.col(column).str.len_bytes(), column)[column]
        for column in ("user", "item")
    )
    coded = events.select(
        pl.col("user").cast(pl.Enum(users)).to_physical(),
        pl.col("item").cast(pl.Enum(items)).to_physical().cast(pl.Int32),
        "row",
    ).sort("user", "row")
    lengths = np.bincount(coded["user"].to_numpy())
    values = coded["item"].to_numpy()
    validation, test = np.maximum(lengths - 2, 1), np.maximum(lengths - 1, 1)
    lists = pa.ListArray.from_arrays(np.r_[0, np.cumsum(lengths)], values)
    table = pa.table(
        [users.to_arrow(), lists, pa.nulls(len(users)), validation, test],
        names=dataset.SEQUENCES_SCHEMA.names,
    ).cast(dataset.SEQUENCES_SCHEMA)
    catalogue = pa.table(
        [np.arange(len(items)), items.to_arrow(), pa.nulls(len(items))],
        names=dataset.ITEMS_SCHEMA.names,
    ).cast(dataset.ITEMS_SCHEMA)
    content = hashlib.sha256(lengths.tobytes() + values.tobytes()).hexdigest()
    applied = replace(reading, format="sequences", ties="file", keep_repeats=True)
    manifest = {
        "name": name,
        "users": len(users),
        "items": len(items),
        "interactions": len(values),
        "fingerprint": storage.digest([content, users.to_list(), items.to_list()]),
        "options": asdict(applied) | asdict(options),
        "input": before,
        "dropped": {"below_min_count": before["rows"] - len(values)},
        "cutoffs": None,
        "tie_share": None,
        "cases": {"validation": int((lengths > 2).sum()), "test": int((lengths > 1).sum())},
    }
    with storage.publishing(out, dataset.FORMAT) as staging:
        part = storage.join(staging.folder, "sequences", "part-00000.parquet")
        storage.write_table(part, table, dataset.USERS_PER_ROW_GROUP)
        storage.write_table(storage.join(staging.folder, "items.parquet"), catalogue)
        storage.write_manifest(staging.folder, dataset.FORMAT, manifest)
    return dataset.Dataset.open(out).manifest
