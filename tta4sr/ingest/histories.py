"""Reads a log as one ordered history per user, with no k-core filter and no split."""

import numpy as np
import polars as pl
import pyarrow as pa

from tta4sr.ingest.events import read_events
from tta4sr.ingest.options import LogOptions
from tta4sr.ingest.ordering import in_order


def read_histories(location: str, options: LogOptions, as_spelled: bool = False) -> pa.Table:
    """`user_id` and `items` in the log's own ids, oldest first, and `times` if the log has them.

    Under --min-rating, `low_rated` has each user's items that the filter dropped.
    """
    events = in_order(read_events(location, options, as_spelled))
    users = np.flatnonzero(np.bincount(events.table["user"].to_numpy()))
    item_ids = events.item_ids.to_arrow().cast(pa.string())

    def by_user(rows: pl.DataFrame, values: pa.Array | np.ndarray) -> pa.Array:
        starts = rows["user"].to_numpy().searchsorted(users)
        return pa.ListArray.from_arrays(np.append(starts, len(rows)), values)

    columns = {"user_id": events.user_ids.gather(users).to_arrow().cast(pa.string())}
    columns["items"] = by_user(events.table, item_ids.take(events.table["item"].to_arrow()))
    if events.has_times:
        columns["times"] = by_user(events.table, events.table["time"].to_numpy())
    if events.low_rated is not None:
        rows = events.low_rated.filter(np.isin(events.low_rated["user"], users)).sort("user")
        columns["low_rated"] = by_user(rows, item_ids.take(rows["item"].to_arrow()))
    return pa.table(columns)
