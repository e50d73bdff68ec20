"""Reads a log as one ordered history per user, with no k-core filter and no split."""

import numpy as np
import pyarrow as pa

from tta4sr.ingest.events import read_events
from tta4sr.ingest.options import LogOptions
from tta4sr.ingest.ordering import in_order


def read_histories(location: str, options: LogOptions) -> pa.Table:
    """`user_id` and `items` in the log's own ids, oldest first, and `times` if the log has them."""
    events = in_order(read_events(location, options))
    lengths = np.bincount(events.table["user"].to_numpy())
    users = np.flatnonzero(lengths)
    offsets = np.concatenate([[0], np.cumsum(lengths[users])])
    items = events.item_ids.to_arrow().cast(pa.string()).take(events.table["item"].to_arrow())
    columns = {"user_id": events.user_ids.gather(users).to_arrow().cast(pa.string())}
    columns["items"] = pa.ListArray.from_arrays(offsets, items)
    if events.has_times:
        columns["times"] = pa.ListArray.from_arrays(offsets, events.table["time"].to_numpy())
    return pa.table(columns)
