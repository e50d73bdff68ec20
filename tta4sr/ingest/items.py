"""Reads the table of items: their titles, descriptions and categories."""

import polars as pl

from tta4sr.errors import InputError
from tta4sr.ingest.finding import find_files
from tta4sr.ingest.id_checks import plainly_spelled
from tta4sr.ingest.readers import open_file


def read_items(location: str, encoding: str = "utf-8", item: str | None = None) -> pl.DataFrame:
    """One row per `item`, with its `title`, `description` and list of `categories`, or null.

    `item` is the name of the log's item column, which the table may share.
    """
    batches = [pl.DataFrame(schema={"item": pl.String, "title": pl.String})]
    for path in find_files(location):
        try:
            opened = open_file(path, "auto", {"item": None, "title": None}, encoding)
        except InputError:
            opened = open_file(path, "auto", {"item": item, "title": None}, encoding)
        batches += [batch.select("item", "title") for batch in opened.batches]
    items = pl.concat(batches).filter(pl.col("title") != "")
    items = items.with_columns(
        item=plainly_spelled(items["item"]),
        description=pl.lit(None, pl.String),
        categories=pl.lit(None, pl.List(pl.String)),
    )
    return items.unique("item", keep="first", maintain_order=True)
