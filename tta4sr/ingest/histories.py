"""Reads a log as one ordered history per user, with no k-core filter and no split."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tta4sr.core.sequences import Sequences
from tta4sr.ingest.events import close_gaps, read_events
from tta4sr.ingest.options import LogOptions
from tta4sr.ingest.ordering import in_order


@dataclass(frozen=True)
class Histories:
    user_ids: pa.Array
    item_ids: pa.Array
    items: Sequences  # each user's, oldest first, as positions in `item_ids`
    times: np.ndarray | None  # of each event, if the log has them
    low_rated: pa.Array | None  # under --min-rating, the ids that it dropped from each history

    def table(self, start: int, stop: int) -> pa.Table:
        """Users start..stop in the log's own ids, which take more memory than positions do."""
        some = self.items.take(np.arange(start, stop))
        columns = {
            "user_id": self.user_ids[start:stop],
            "items": pa.ListArray.from_arrays(some.offsets, self.item_ids.take(some.values)),
        }
        if self.low_rated is not None:
            columns["low_rated"] = self.low_rated[start:stop]
        return pa.table(columns)


def read_histories(location: str, options: LogOptions, as_spelled: bool = False) -> Histories:
    events = in_order(read_events(location, options, as_spelled))
    lengths = np.bincount(events.table["user"].to_numpy())
    users, low_rated = np.flatnonzero(lengths), None
    if events.low_rated is not None:
        rows = events.low_rated.filter(np.isin(events.low_rated["user"], users)).sort("user")
        offsets = np.append(rows["user"].to_numpy().searchsorted(users), len(rows))
        low_rated = pa.ListArray.from_arrays(
            offsets, events.item_ids.gather(rows["item"]).to_arrow()
        )
    items, item_ids = close_gaps(events.table["item"].to_numpy(), events.item_ids)
    return Histories(
        events.user_ids.gather(users).to_arrow().cast(pa.string()),
        item_ids.to_arrow().cast(pa.string()),
        Sequences.from_lengths(items, lengths[users]),
        events.table["time"].to_numpy() if events.has_times else None,
        low_rated,
    )
