"""Reads the table of items: their titles, descriptions and categories."""

from contextlib import suppress

import polars as pl

from tta4sr.errors import InputError
from tta4sr.ingest.files import find_files
from tta4sr.ingest.id_checks import plainly_spelled
from tta4sr.ingest.readers import OpenFile, open_file

_TEXTS = "title", "description", "categories"


def read_items(location: str, encoding: str = "utf-8", item: str | None = None) -> pl.DataFrame:
    """One row per `item`, with its `title`, `description` and list of `categories`, or null.

    `item` is the name of the log's item column, which the table may share.
    """
    batches = [pl.DataFrame(schema=dict.fromkeys(("item", *_TEXTS), pl.String))]
    for path in find_files(location):
        opened = _open(path, encoding, item)
        if opened.columns.names and opened.columns.names.keys().isdisjoint(_TEXTS):
            raise InputError(f"{path} has no column called title, description or categories")
        batches += [batch.drop("row") for batch in opened]
    items, texts = pl.concat(batches, how="diagonal"), pl.col("title", "description")
    # In a CSV file, pandas writes a list as ['a', 'b'].
    marks = r"""^\[+['"]|['"]\]*, ?\[*['"]|['"]\]+$|^\[\]$"""
    names = pl.col("categories").str.replace_all(marks, "|").str.split("|").explode()
    names = names.str.strip_chars().replace("", None).drop_nulls().unique(maintain_order=True)
    items = items.group_by(plainly_spelled(items["item"]), maintain_order=True).agg(
        texts.replace("", None).drop_nulls().first(), names
    )
    items = items.with_columns(pl.when(pl.col("categories").list.len() > 0).then("categories"))
    return items.filter(pl.col("item") != "", pl.any_horizontal(pl.col(_TEXTS).is_not_null()))


def _open(path: str, encoding: str, item: str | None) -> OpenFile:
    for name in None, item, "id":
        with suppress(InputError):
            return open_file(path, "auto", {"item": name} | dict.fromkeys(_TEXTS), encoding)
    return open_file(path, "auto", dict.fromkeys(("item", *_TEXTS)), encoding)  # for its error
