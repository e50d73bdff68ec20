"""The work of one evaluation actor: load the model once, then rank shard after shard."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import cycle
from time import perf_counter

import numpy as np
import pyarrow as pa
import torch

from tta4sr import kernels, storage
from tta4sr.data.cases import Cases
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import LabelledHistories
from tta4sr.inference.engine import Engine
from tta4sr.jobs.evaluation import EvaluationJob, Pass
from tta4sr.jobs.loaded_inputs import LoadedInputs
from tta4sr.jobs.shards import Shard
from tta4sr.policy.rules import Rules
from tta4sr.policy.text import Policy
from tta4sr.sequences import PAD

_CHECK_EVERY = 8  # under bf16, one user in this many is ranked in float32 too


@dataclass
class _Tally:
    """What one pass has found in a shard."""

    ranks: np.ndarray  # [distinct seeds, targets]
    seconds: float = 0.0
    similarity: float = 0.0  # summed over the cases
    shown: Counter[str] = field(default_factory=Counter)  # how many top-10 lists hold each item


class Evaluator:
    def __init__(self, job: EvaluationJob, device: torch.device) -> None:
        self.job, self.asked = job, job.evaluation
        self.frozen = LoadedInputs(self.asked.inputs, device)
        self.retrained = self.asked.retrained and LoadedInputs(self.asked.retrained, device)
        self.exact, self.rounding = self.frozen.engine, Counter[str]()
        if self.asked.precision == "bf16":
            self.frozen.engine = self.exact.in_bfloat16()
        # Warm up, so that loading the kernels and the evidence counts as no policy's time.
        engine, events = self.frozen.engine, np.arange(2 * kernels.FEWEST_ROWS)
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
        found = {
            "counts": {**self._counts(given, cases), **self.rounding},
            "seconds": [tally.seconds for tally in tallies],
            "similarities": [tally.similarity for tally in tallies],
            "shown": [tally.shown for tally in tallies],
            "features": self._features(cases) if asked.detailed else {},
            "nearest_seconds": self.frozen.engine.setup_seconds - setup_before,
        }
        storage.write_json(shard.file(job.tallies, ".json"), found)

    def _run(self, passes: list[Pass], given: Cases) -> list[_Tally]:
        """Passes that need the same evidence go through time together, so it only moves forward."""
        tallies, groups = [], defaultdict(list)
        for one in passes:
            seeds = len(self.asked.seeds) if one.policy.is_random else 1
            tallies.append(_Tally(np.empty((seeds, len(given.targets)), np.int32)))
            needs = one.is_retrained, one.schedule, bool(one.policy.evidence)
            groups[needs].append((one, tallies[-1]))
        for (is_retrained, schedule, _), group in groups.items():
            loaded = self.retrained if is_retrained and self.retrained else self.frozen
            cases, policies = loaded.translate(given), [one.policy for one, _ in group]
            for rows, some, rules in loaded.steps(cases, policies, schedule):
                targets = cases.target_rows(rows)
                for one, tally in group:
                    own_rules = replace(rules, keep_seen=one.keep_seen)
                    tally.ranks[:, targets] = self._score(
                        loaded.engine, some, one, own_rules, tally
                    )
        return tallies

    def _score(
        self, engine: Engine, cases: Cases, one: Pass, rules: Rules, tally: _Tally
    ) -> list[np.ndarray]:
        """Return the ranks under each seed, and add all else to `tally`."""
        histories, policy, seeds = cases.histories, one.policy, self.asked.seeds[: len(tally.ranks)]
        started = perf_counter() - engine.setup_seconds
        ranks = [engine.ranks(histories, cases.baskets, policy, seed, rules) for seed in seeds]
        tally.seconds += (perf_counter() - engine.setup_seconds - started) / len(seeds)
        if self.asked.precision == "bf16":
            self._check_rounding(cases, policy, rules, ranks[0])
        if self.asked.similarity:
            cosines = engine.similarities(histories, policy, seeds[0])
            tally.similarity += float(np.nansum(cosines, dtype=np.float64))
        if one.key in self.asked.detailed:
            items, _ = engine.top(histories, 10, policy, seeds[0], rules)
            tally.shown.update(engine.candidates.ids.take(items[items != PAD]).to_pylist())
        return ranks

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

    def _features(self, cases: Cases) -> dict[str, list[int]]:
        """What the report splits the cases by. A basket counts as its first target."""
        first = cases.targets[cases.baskets.offsets[:-1]]
        popularity = self.frozen.engine.candidates.counts[first] * (first != PAD)
        return {
            "history_length": cases.histories.lengths.tolist(),
            "target_popularity": popularity.tolist(),
        }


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
