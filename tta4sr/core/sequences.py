"""Many item sequences in two flat arrays, so that no step loops over users, and a log of them."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, Self, get_args

import numpy as np
import pyarrow as pa

from tta4sr.core.durations import SECOND

# Real items are 0..N-1. These take an item's place in padded or augmented sequences.
PAD = -1
MASK = -2  # the model's mask token
BLANK = -3  # an embedding of zeros that keeps its position

# What a request may say of its events beside their items, as the names of columns of `Sequences`.
# "times" holds the seconds from each event to the request, and "kinds" each one's `kind_codes`.
Context = Literal["times", "kinds"]
CONTEXT: frozenset[Context] = frozenset(get_args(Context))


@dataclass(frozen=True)
class Sequences:
    """Sequence i is `values[offsets[i]:offsets[i + 1]]`, oldest first."""

    values: np.ndarray
    offsets: np.ndarray
    # By name, further facts about each value. Slicing and filtering keep them with their values.
    columns: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray | Sequence[int]) -> Self:
        offsets = np.zeros(len(lengths) + 1, dtype=np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(np.asarray(values, dtype=np.int64), offsets)

    @classmethod
    def of_one(cls, values: np.ndarray) -> Self:
        """Each value as a sequence of its own."""
        return cls(values, np.arange(len(values) + 1))

    @classmethod
    def from_lists(cls, lists: Iterable[Sequence[int]]) -> Self:
        rows = list(lists)
        return cls.from_lengths(np.fromiter(chain(*rows), np.int64), [len(row) for row in rows])

    @classmethod
    def from_arrow(cls, column: pa.ChunkedArray) -> Self:
        lists = column.combine_chunks()
        values = lists.flatten().to_numpy(zero_copy_only=False)
        return cls.from_lengths(values, lists.value_lengths().to_numpy())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> np.ndarray:
        """For each value, the sequence that it belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def to_lists(self) -> list[list[int]]:
        return [row.tolist() for row in np.split(self.values, self.offsets[1:])[:-1]]

    def slices(self, rows: np.ndarray, starts: np.ndarray | int, stops: np.ndarray) -> Self:
        """`sequence[start:stop]` for each of `rows`, which may repeat."""
        lengths = stops - starts
        first = self.offsets[rows] + starts - (np.cumsum(lengths) - lengths)
        source = np.repeat(first, lengths) + np.arange(lengths.sum())
        return self._picked(source, np.concatenate([[0], np.cumsum(lengths)]))

    def take(self, rows: np.ndarray) -> Self:
        return self.slices(rows, 0, self.lengths[rows])

    def where(self, kept: np.ndarray) -> Self:
        """Only the values for which `kept` is true."""
        return replace(self, values=np.where(kept, self.values, PAD)).without_pads()

    def latest(self, count: int) -> Self:
        return self.slices(np.arange(len(self)), (self.lengths - count).clip(min=0), self.lengths)

    def translate(self, mapping: np.ndarray) -> Self:
        """Replace each value v by `mapping[v]`, and drop those that map to PAD."""
        return replace(self, values=mapping[self.values]).without_pads()

    def without_pads(self) -> Self:
        known = self.values != PAD
        return self._picked(known, np.concatenate([[0], np.cumsum(known)])[self.offsets])

    def _picked(self, source: np.ndarray, offsets: np.ndarray) -> Self:
        columns = {name: column[source] for name, column in self.columns.items()}
        return type(self)(self.values[source].astype(np.int64, copy=False), offsets, columns)

    def with_columns(self, **columns: np.ndarray) -> Self:
        return replace(self, columns=self.columns | columns)

    def without_columns(self, names: Container[str]) -> Self:
        return replace(self, columns={k: v for k, v in self.columns.items() if k not in names})

    def column(self, name: str) -> Self:
        return type(self)(self.columns[name], self.offsets)

    def padded(self) -> np.ndarray:
        """One row per sequence, with PAD on the left."""
        lengths, is_float = self.lengths, self.values.dtype.kind == "f"
        width = max(1, int(lengths.max(initial=0)))
        rows = np.full((len(self), width), PAD, np.float32 if is_float else np.int64)
        rows[np.arange(width) >= width - lengths[:, None]] = self.values
        return rows


def seconds_before(now: np.ndarray | int, times: np.ndarray) -> np.ndarray:
    """The column "times", from nanoseconds."""
    return ((now - times) / SECOND).astype(np.float32)


def example_history() -> Sequences:
    """Item 0 with every column, for trying a policy before any request comes."""
    columns = {"times": np.zeros(1, np.float32), "kinds": np.zeros(1, np.int32)}
    return Sequences.from_lists([[0]]).with_columns(is_key=np.ones(1, bool), **columns)


@dataclass(frozen=True)
class Log:
    """Users' events, in the log's own ids."""

    user_ids: pa.Array
    item_ids: pa.Array
    items: Sequences  # each user's, oldest first, as positions in `item_ids`
    times: np.ndarray | None  # of each event, if the log has them

    @property
    def clock(self) -> np.ndarray:
        """`times`, or else 0 for each event."""
        return np.broadcast_to(0, len(self.items.values)) if self.times is None else self.times

    def first_times(self) -> np.ndarray:
        """Each item's first event by `clock`, or the end of time if it has none."""
        firsts = np.full(len(self.item_ids), np.iinfo(np.int64).max)
        np.minimum.at(firsts, self.items.values, self.clock)
        return firsts
