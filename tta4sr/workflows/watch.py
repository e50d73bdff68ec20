"""The watch. A refresh holds events that the previous policy never saw, so it replays them under
that policy first, as the sweep's test did, and compares the two figures."""

import numpy as np

from tta4sr.core.accuracy import per_request
from tta4sr.core.durations import DAY, duration_of
from tta4sr.core.ids import plain
from tta4sr.core.kinds import kind_codes
from tta4sr.core.sequences import Log
from tta4sr.data.protocol import RequestIndex
from tta4sr.ingest.dates import format_date
from tta4sr.policy.stored import StoredPolicy
from tta4sr.policy.watch import LEVEL, Replayed, Watch
from tta4sr.tracking.runs import record_watch
from tta4sr.workflows import console, recording
from tta4sr.workflows.current_log import CurrentLog

_TOP = 10
_MOST_REQUESTS = 5000
_MOST_EVENTS = 1_000_000  # in their histories
_HALF_LIFE = 7  # refresh intervals, for the bestsellers, as in a sweep


def watched(log: CurrentLog, old: StoredPolicy | None) -> Watch | None:
    """The watch for the new policy. The one that was served is the log's own, unless `old`, which
    the refresh replaces, is a later night of it."""
    previous, end = log.stored, log.profile.last
    if old and old.policy == previous.policy and log.earlier is old.last_log:
        previous = old
    seen_until = previous.last_log and previous.last_log.last
    if not ((watch := previous.watch) and previous.replay and end and seen_until):
        return log.stored.watch
    interval = min(duration_of(previous.replay.refresh_every), DAY)
    record = tuple(one for one in watch.record if one.until <= end)  # a refresh may go back in time
    if end > seen_until and len(requests := _requests(log, seen_until)):
        try:
            lists = _lists(log, requests, previous)
        except Exception as error:  # a refresh must still be able to repair a damaged folder
            console.warn(f"the new events were not replayed: {error}")
        else:
            keep_seen = previous.rules.keep_seen
            popular = _bestsellers(log.histories, requests, seen_until, interval, keep_seen)
            counts = int(requests.times.max()), len(requests), len(set(requests.users))
            record += (new := Replayed(*counts, _ndcg(requests, lists), _ndcg(requests, popular)),)
            console.say(
                f"Replayed {new.requests:,} new requests, up to {format_date(new.until)}: N@10 "
                f"{new.ndcg_at_10:.4f}, against {watch.judged_ndcg_at_10:.4f} as judged and "
                f"{new.bestsellers_ndcg_at_10:.4f} for recent bestsellers."
            )
    return watch.with_record(record)


def report(stored: StoredPolicy, out: str) -> None:
    """Call it once `stored` is published in `out`."""
    if (watch := stored.watch) and watch.record:
        recording.report(record_watch(stored, watch, out), "The next refresh adds what it lacks")
        if watch.sweep_again:
            console.warn(f"N@10 has stayed clearly below {LEVEL:.0%} of the judged: sweep again")


def _requests(log: CurrentLog, seen_until: int) -> RequestIndex:
    """A seeded sample of those after `seen_until`."""
    marked = log.marked
    earlier = marked.items.owners[marked.clock <= seen_until]
    starts = np.bincount(earlier, minlength=len(marked.items))
    found = RequestIndex.of(marked, {"test": starts}, "test", log.stored.protocol)
    order = np.random.default_rng(log.stored.seed).permutation(len(found))[:_MOST_REQUESTS]
    return found.take(order[found.ends[order].cumsum() <= _MOST_EVENTS])


def _lists(log: CurrentLog, requests: RequestIndex, previous: StoredPolicy) -> list[list[str]]:
    """Asked as a server would have been."""
    import torch

    from tta4sr.inference.serving import Recommender, load_engine

    previous.check_index()
    recommender = Recommender(load_engine(log.card, previous, torch.device("cpu")), previous)
    events, times = requests.log.items, requests.log.clock.view("M8[ns]")
    ids = requests.log.item_ids.to_numpy(zero_copy_only=False)
    spans, kinds = [*map(slice, requests.firsts - requests.ends, requests.firsts)], None
    if names := [kind.name for kind in log.histories.kinds]:
        by_code = dict(zip(kind_codes(names), names, strict=True))
        kinds = [[by_code[code] for code in events.columns["kinds"][span]] for span in spans]
    histories = [ids[events.values[span]] for span in spans]
    own_times, now = [times[span] for span in spans], [*times[requests.firsts]]
    results = recommender.recommend(histories, _TOP, times=own_times, kinds=kinds, now=now)
    return [result.items for result in results]


def _bestsellers(
    log: Log, requests: RequestIndex, seen_until: int, interval: int, keep_seen: bool
) -> list[list[str]]:
    ages = (seen_until - log.clock) / (_HALF_LIFE * interval)
    counts = np.bincount(log.items.values[ages >= 0], 0.5 ** ages[ages >= 0])
    best, lists = np.argsort(-counts, kind="stable"), []
    for history in requests.load().histories.to_lists():
        seen = set() if keep_seen else set(history)
        unseen = [item for item in best[: _TOP + len(seen)].tolist() if item not in seen]
        lists.append([log.item_ids[item].as_py() for item in unseen[:_TOP]])
    return lists


def _ndcg(requests: RequestIndex, lists: list[list[str]]) -> float:
    targets = map(plain, requests.log.item_ids.take(requests.baskets.values).to_pylist())
    places = [{plain(item): rank for rank, item in enumerate(own, 1)} for own in lists]
    pairs = zip(requests.baskets.owners, targets, strict=True)
    ranks = np.array([places[row].get(target, _TOP + 1) for row, target in pairs])
    return float(per_request(ranks, sizes=requests.sizes).mean())
