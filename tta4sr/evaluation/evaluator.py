"""The work of one evaluation actor: load the model once, then rank shard after shard."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import cycle
from time import perf_counter

import numpy as np
import pyarrow as pa
import torch

from tta4sr import storage
from tta4sr.core.sequences import PAD, Sequences
from tta4sr.data.cases import Cases
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import LabelledHistories
from tta4sr.evaluation.evaluation import DETAILS, EvaluationJob, Pass
from tta4sr.evaluation.loaded_inputs import LoadedInputs
from tta4sr.evaluation.shards import Shard
from tta4sr.inference.engine import Engine
from tta4sr.inference.one_request import OneRequest
from tta4sr.policy.rules import Rules
from tta4sr.policy.text import Policy

_CHECK_EVERY = 8  # under bf16, one user in this many is ranked in float32 too
_TIMED = 40  # requests per worker and policy that are also served one at a time
_LATEST_SHOWN = 5  # items of a history, in the report's examples


@dataclass
class _Tally:
    """What one pass has found in a shard."""

    ranks: np.ndarray  # [distinct seeds, targets]
    lists: np.ndarray | None  # [cases, 10], for a detailed policy
    seconds: float = 0.0
    similarity: float = 0.0  # summed over the cases
    latencies: list[float] = field(default_factory=list)  # seconds for single requests


class Evaluator:
    def __init__(self, job: EvaluationJob, device: torch.device) -> None:
        self.job, self.asked = job, job.evaluation
        self.frozen = LoadedInputs(self.asked.inputs, device)
        self.retrained = self.asked.retrained and LoadedInputs(self.asked.retrained, device)
        self.exact, self.rounding = self.frozen.engine, Counter[str]()
        self.timed = Counter[Policy]()
        if self.asked.precision == "bf16":
            self.frozen.engine = self.exact.in_bfloat16()
        # Warm up, so that loading the kernels and the evidence counts as no policy's time.
        engine, events = self.frozen.engine, np.arange(2)
        offsets = np.arange(0, len(events) + 1, 2)
        pairs = LabelledHistories(events % engine.candidates.in_model, offsets, events % 2 == 0)
        engine.ranks(pairs, np.zeros(len(pairs), np.int64))
        for policy in self.asked.policies:
            if not (policy.evidence and self.asked.inputs.schedule):
                engine.ranks(pairs.take(np.arange(1)), np.zeros(1, np.int64), policy)

    def __call__(self, shard: Shard) -> None:
        job, asked, passes = self.job, self.asked, self.asked.passes
        setup_before, self.rounding = self.frozen.engine.setup_seconds, Counter()
        given = self.frozen.cases(asked.split, shard.start, shard.stop)
        tallies = self._run(passes, given)
        for folder, is_published in (job.ranks, True), (job.tallies, False):
            tables = [
                _rows(given, self.frozen.dataset, str(one.key), seed, ranks)
                for one, tally in zip(passes, tallies, strict=True)
                for seed, ranks in zip(asked.seeds, cycle(tally.ranks))
                if one.is_published == is_published
            ]
            if tables:
                storage.write_table(shard.file(folder, ".parquet"), pa.concat_tables(tables))
        cases = self.frozen.translate(given)
        if asked.detailed:
            details = self._details(given, cases, tallies)
            storage.write_table(shard.file(job.tallies, DETAILS), details)
        found = {
            "counts": {**self._counts(given, cases), **self.rounding},
            "seconds": [tally.seconds for tally in tallies],
            "similarities": [tally.similarity for tally in tallies],
            "latencies": [tally.latencies for tally in tallies],
            "device": self.frozen.engine.device.type,
            "nearest_seconds": self.frozen.engine.setup_seconds - setup_before,
        }
        storage.write_json(shard.file(job.tallies, ".json"), found)

    def _run(self, passes: list[Pass], given: Cases) -> list[_Tally]:
        """Passes that need the same evidence go through time together, so it only moves forward."""
        tallies, groups = [], defaultdict(list)
        for one in passes:
            seeds = len(self.asked.seeds) if one.policy.is_random else 1
            lists = np.full((len(given), 10), PAD) if one.key in self.asked.detailed else None
            tallies.append(_Tally(np.empty((seeds, len(given.targets)), np.int32), lists))
            needs = one.is_retrained, one.is_nightly, one.schedule, bool(one.policy.evidence)
            groups[needs].append((one, tallies[-1]))
        for (is_retrained, is_nightly, schedule, _), group in groups.items():
            loaded = self.retrained if is_retrained and self.retrained else self.frozen
            cases, policies = loaded.translate(given), [one.policy for one, _ in group]
            cases = cases.for_nightly_lists() if is_nightly else cases
            for rows, some, rules in loaded.steps(cases, policies, schedule):
                targets = cases.target_rows(rows)
                for one, tally in group:
                    own_rules = replace(rules, keep_seen=one.keep_seen)
                    tally.ranks[:, targets] = self._score(
                        loaded.engine, some, one, own_rules, tally
                    )
                    if tally.lists is not None:
                        lists = self._serve(some.histories, one.policy, own_rules, tally)
                        tally.lists[rows, : lists.shape[1]] = lists
        return tallies

    def _score(
        self, engine: Engine, cases: Cases, one: Pass, rules: Rules, tally: _Tally
    ) -> np.ndarray:
        """Return the ranks under each seed, and add all else to `tally`."""
        histories, policy, seeds = cases.histories, one.policy, self.asked.seeds[: len(tally.ranks)]
        started = perf_counter() - engine.setup_seconds + engine.spared_seconds
        ranks = engine.ranks_by_seed(histories, cases.baskets, policy, seeds, rules)
        ended = perf_counter() - engine.setup_seconds + engine.spared_seconds
        tally.seconds += (ended - started) / len(seeds)  # what one seed alone would take
        if self.asked.precision == "bf16":
            self._check_rounding(cases, policy, rules, ranks[0])
        if self.asked.similarity:
            cosines = engine.similarities(histories, policy, seeds[0])
            tally.similarity += float(np.nansum(cosines, dtype=np.float64))
        return ranks

    def _serve(
        self, histories: Sequences, policy: Policy, rules: Rules, tally: _Tally
    ) -> np.ndarray:
        """Return the top-10 lists, and time a few of them as single requests."""
        engine, seed = self.frozen.engine, self.asked.seeds[0]
        lists, _ = engine.top(histories, 10, policy, seed, rules)
        if count := min(len(histories), _TIMED - self.timed[policy]):
            self.timed[policy] += count
            server, timed = (
                OneRequest(engine, policy, seed, rules),
                histories.take(np.arange(count)),
            )
            server.top(timed.to_lists()[0], 10)  # warms up
            for history in timed.to_lists():
                started = perf_counter()
                server.top(history, 10)
                tally.latencies.append(perf_counter() - started)
        return lists

    def _check_rounding(
        self, cases: Cases, policy: Policy, rules: Rules, ranks: np.ndarray
    ) -> None:
        """Rank some of the users again in float32, and count what differs."""
        rows = np.arange(0, len(cases), _CHECK_EVERY)
        some, rounded = cases.take(rows), ranks[cases.target_rows(rows)]
        exact = self.exact.ranks(some.histories, some.baskets, policy, self.asked.seeds[0], rules)
        self.rounding.update(
            bf16_checked=len(exact),
            bf16_moved=int(np.sum(exact != rounded)),
            bf16_entered_top_10=int(np.sum((exact > 10) & (rounded <= 10))),
            bf16_left_top_10=int(np.sum((exact <= 10) & (rounded > 10))),
        )

    def _counts(self, given: Cases, cases: Cases) -> dict[str, int]:
        """`given` is in the dataset's item numbers, and `cases` the same in the engine's."""
        rules, candidates = self.frozen.rules, self.frozen.engine.candidates
        known, repeats = candidates.for_model(cases.histories), given.repeats()
        excluded = repeats & (not rules.keep_seen)
        if rules.allowed is not None:
            excluded |= ~rules.allowed[cases.targets]
        counts = {
            "requests": len(cases),
            "targets": len(cases.targets),
            "unknown_events": len(given.histories.values) - len(known.values),
            "unknown_targets": np.sum(
                (cases.targets == PAD) | (cases.targets >= candidates.in_model)
            ),
            "excluded_targets": np.sum(excluded & (cases.targets != PAD)),
            "repeated_targets": repeats.sum(),
            "fallback_users": np.sum(known.lengths == 0),
        }
        return {name: int(count) for name, count in counts.items()}

    def _details(self, given: Cases, cases: Cases, tallies: list[_Tally]) -> pa.Table:
        """A row per case, for the report. A basket's popularity is that of its first target."""
        candidates, ids = self.frozen.engine.candidates, self.frozen.dataset.items["item_id"]
        first = cases.targets[cases.baskets.offsets[:-1]]
        columns = {
            "history_length": cases.histories.lengths,
            "target_popularity": candidates.counts[first] * (first != PAD),
            "history": _in_ids(given.histories.latest(_LATEST_SHOWN), ids.combine_chunks()),
            "targets": _in_ids(given.baskets, ids.combine_chunks()),
        }
        for one, tally in zip(self.asked.passes, tallies, strict=True):
            if tally.lists is not None:
                lists = Sequences.from_lengths(tally.lists.ravel(), [10] * len(given))
                columns[str(one.key)] = _in_ids(lists.without_pads(), candidates.ids)
        return pa.table(columns)


def _rows(cases: Cases, dataset: Dataset, policy: str, seed: int, ranks: np.ndarray) -> pa.Table:
    owners = cases.baskets.owners
    columns = {
        "user_id": cases.user_ids.take(owners),
        "policy": pa.repeat(policy, len(ranks)),
        "seed": np.full(len(ranks), seed, dtype=np.int32),
        "rank": ranks,
    }
    if cases.times is not None:
        columns |= {
            "time": cases.times[owners],
            "item_id": dataset.items["item_id"].take(cases.targets),
        }
    return pa.table(columns)


def _in_ids(lists: Sequences, ids: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(lists.offsets, ids.take(lists.values))
