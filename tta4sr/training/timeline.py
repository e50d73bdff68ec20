"""A log's requests in time order, from which each refresh draws what it adapts a model on.

Every answer is for a refresh, and later events change none. Nor does the order of the log's users.
"""

import numpy as np
import torch

from tta4sr.backbones.card import ModelCard
from tta4sr.core.sequences import Log, Sequences
from tta4sr.data.dataset import ITEM_TABLE_SCHEMA
from tta4sr.data.protocol import Protocol, is_target, opens_request
from tta4sr.data.schedule import Schedule
from tta4sr.inference.candidates import number_log
from tta4sr.parts.views.randomness import mix

_BATCH, _RIVALS = 256, 2048
_REQUESTS_PER_STEP = 16  # so many new ones earn a refresh one more step
_MOST_STEPS = 96  # at one refresh. To the first, all of the past is new
_CONTEXT = 20  # items before a target. Older ones say little, and each costs as much to learn from
_HALF_LIFE = 3  # times the log's pace, of a request's chance to be drawn, and of the counts
_RECENT_SHARE = 0.5  # of the draws. The others are uniform, so that the past is not forgotten
_HALVINGS = 10  # after so many, a request is no longer recent
_MOST_PER_PACE = 24  # refreshes at which the copy moves
# Histories, shortest first, and rivals: their targets, and further items that were drawn alike.
Examples = tuple[Sequences, np.ndarray]


class Timeline:
    def __init__(self, card: ModelCard, log: Log, schedule: Schedule) -> None:
        _, events = number_log(Protocol(True), card.catalogue, log, ITEM_TABLE_SCHEMA.empty_table)
        self.items, self.start = len(events.item_ids), schedule.start
        self.half_life = _HALF_LIFE * schedule.pace
        self.every = schedule.every * -(-schedule.pace // _MOST_PER_PACE // schedule.every)
        times, items, marks = events.clock(), events.items, is_target(log.items)
        firsts, opens = log.items.offsets[events.users], opens_request(events.users, times)
        del events  # on a large log, each array of a number per event weighs hundreds of megabytes
        keys = _keys(times, 2 * items + marks, firsts)
        self.log = Sequences(items, np.array([0, len(items)]))
        self.ends, self.baskets = _requests(items, marks, opens, firsts, (keys, times))
        self.times, self.lengths = (
            times[self.ends],
            (self.ends - firsts[self.ends]).clip(0, _CONTEXT),
        )
        del firsts
        order = np.lexsort((keys, times))
        self.event_times, self.event_items = times[order], items[order]
        self.is_target, self.keys = marks[order], keys[order]

    def refreshes(self, last: int | None, until: int) -> list[int]:
        """Those that follow the `last` one, up to `until`, and find a new event."""
        times = self.event_times[_between(self.event_times, last, until)].clip(min=self.start - 1)
        steps = np.unique((times - self.start) // self.every + 1).tolist()
        return [refresh for step in steps if (refresh := self.start + step * self.every) <= until]

    def past(self, refresh: int) -> list[int]:
        """Differs if the schedule or an earlier event does."""
        events = self.keys[_between(self.event_times, None, refresh)].sum()
        return [refresh, self.start, self.every, self.half_life, int(events)]

    def counted(self, last: int | None, refresh: int) -> dict[str, torch.Tensor]:
        """The part of an update that moves the items' counts from the `last` refresh to this."""
        new = _between(self.event_times, last, refresh)
        weights = np.exp2((self.event_times[new] - refresh) / self.half_life) * self.is_target[new]
        items, places = np.unique(self.event_items[new], return_inverse=True)
        counts = torch.from_numpy(np.bincount(places, weights)).float()
        decay = torch.tensor(0 if last is None else 2 ** ((last - refresh) / self.half_life))
        return {"counted": torch.from_numpy(items), "counts": counts, "decay": decay}

    def draw(
        self, last: int | None, refresh: int, random: np.random.Generator, window: int
    ) -> list[Examples]:
        """The newest requests, and then a batch for each step. Nothing if no request is new."""
        new = _between(self.times, last, refresh)
        if not (steps := min(-((new.start - new.stop) // _REQUESTS_PER_STEP), _MOST_STEPS)):
            return []
        latest, shape = self.times[new.stop - 1], (1 + steps, _RIVALS)
        recent = np.arange(self.times.searchsorted(latest - _HALVINGS * self.half_life), new.stop)
        weights = np.exp2((self.times[recent] - latest) / self.half_life)
        lately = random.choice(recent, shape, p=weights / weights.sum())
        ever = random.integers(new.stop, size=shape)
        drawn = np.where(random.random(shape) < _RECENT_SHARE, lately, ever)
        drawn[0, :_BATCH] = new.stop - 1 - np.arange(_BATCH) % (new.stop - new.start)
        return [self._examples(requests, random, window) for requests in drawn]

    def _examples(self, requests: np.ndarray, random: np.random.Generator, window: int) -> Examples:
        """Each request gives one random item of its basket, and the first ones their history."""
        own = requests[:_BATCH] = requests[self.lengths[requests[:_BATCH]].argsort(kind="stable")]
        offsets, ends = self.baskets.offsets, self.ends[own]
        rivals = self.baskets.values[random.integers(offsets[requests], offsets[requests + 1])]
        starts = ends - self.lengths[own].clip(max=window)
        return self.log.slices(np.zeros_like(own), starts, ends), rivals


def _keys(times: np.ndarray, facts: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """An event's key stands for it and for all that its user did before. It breaks ties in time."""
    own = _mixed(_mixed(_mixed(times) + facts) + np.arange(len(times)) - firsts)
    sums = own.cumsum()
    return _mixed(sums - (sums - own)[firsts])


def _requests(
    items: np.ndarray,
    marks: np.ndarray,
    opens: np.ndarray,
    firsts: np.ndarray,
    sort_keys: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, Sequences]:
    """Of those with a history, in time order: the event that each begins with, and its targets."""
    openings = np.flatnonzero(opens)[opens.cumsum() - 1]
    has_history = marks & (openings > firsts)
    ends, sizes = np.unique(openings[has_history], return_counts=True)
    del openings
    order = np.lexsort([column[ends] for column in sort_keys])
    return ends[order], Sequences.from_lengths(items[has_history], sizes).take(order)


def _between(times: np.ndarray, start: int | None, stop: int) -> slice:
    return slice(0 if start is None else times.searchsorted(start), times.searchsorted(stop))


def _mixed(keys: np.ndarray) -> np.ndarray:
    return mix(torch.from_numpy(keys.astype(np.int64))).numpy()
