"""A log as one history per user: parsed and ordered as for `prepare`, with no core or split."""

import numpy as np
import pyarrow as pa

from tta4sr.data.events import read_events
from tta4sr.data.options import LogOptions
from tta4sr.data.ordering import in_order


def read_histories(location: str, options: LogOptions) -> pa.Table:
    """`user_id` and `items`, oldest first, both as the log's own text."""
    events = in_order(read_events(location, options))
    lengths = np.bincount(events.table["user"].to_numpy())
    users = np.flatnonzero(lengths)
    offsets = np.concatenate([[0], np.cumsum(lengths[users])])
    items = events.item_ids.to_arrow().cast(pa.string()).take(events.table["item"].to_arrow())
    return pa.table(
        {
            "user_id": events.user_ids.gather(users).to_arrow().cast(pa.string()),
            "items": pa.ListArray.from_arrays(offsets, items),
        }
    )
