"""The work of one evaluation actor: load the model once, then rank shard after shard."""

from collections import Counter
from time import perf_counter

import numpy as np
import pyarrow as pa
import torch

from tta4sr import kernels, storage
from tta4sr.data.dataset import Cases
from tta4sr.data.key_labels import LabelledHistories
from tta4sr.inference.candidates import miss_rank
from tta4sr.jobs.evaluation import EvaluationJob
from tta4sr.jobs.loaded_inputs import LoadedInputs
from tta4sr.jobs.shards import Shard
from tta4sr.policy.text import Policy
from tta4sr.sequences import PAD

_CHECK_EVERY = 8  # under bf16, one user in this many is ranked in float32 too


class Evaluator(LoadedInputs):
    def __init__(self, job: EvaluationJob, device: torch.device) -> None:
        self.job, self.asked = job, job.evaluation
        super().__init__(self.asked.inputs, device)
        self.exact = self.engine
        if self.asked.precision == "bf16":
            self.engine = self.exact.in_bfloat16()
        # Warm up, so that loading the kernels and the evidence counts as no policy's time.
        events = np.arange(2 * kernels.FEWEST_ROWS)
        offsets = np.arange(0, len(events) + 1, 2)
        pairs = LabelledHistories(events % self.engine.items, offsets, events % 2 == 0)
        self.engine.ranks(pairs, np.zeros(len(pairs), np.int64))
        for policy in self.asked.policies:
            self.engine.ranks(pairs.take(np.arange(1)), np.zeros(1, np.int64), policy)

    def __call__(self, shard: Shard) -> None:
        job, asked, engine = self.job, self.asked, self.engine
        setup_before = engine.setup_seconds
        given = self.cases(asked.split, shard.start, shard.stop)
        cases = self.translate(given)
        tables, seconds, similarities, rounding = [], [], [], Counter[str]()
        for policy in asked.policies:
            distinct = asked.seeds if policy.is_random else asked.seeds[:1]
            started = perf_counter() - engine.setup_seconds
            passes = [self.ranks(cases, policy, seed) for seed in distinct]
            seconds.append((perf_counter() - engine.setup_seconds - started) / len(distinct))
            for number, seed in enumerate(asked.seeds):
                tables.append(_rows(cases, str(policy), seed, passes[number % len(passes)]))
            if engine is not self.exact:
                rounding.update(self._rounding(cases, policy, passes[0]))
            if asked.similarity:
                cosines = engine.similarities(cases.histories, policy, asked.seeds[0])
                similarities.append(float(np.nansum(cosines, dtype=np.float64)))

        unknown = cases.targets == PAD
        repeats = given.histories.values == given.targets[given.histories.owners]
        counts = {
            "users": len(cases),
            "unknown_events": len(given.histories.values) - len(cases.histories.values),
            "unknown_targets": unknown.sum(),
            "excluded_targets": ((passes[0] == miss_rank(engine.items)) & ~unknown).sum(),
            "repeated_targets": len(np.unique(given.histories.owners[repeats])),
            "fallback_users": (cases.histories.lengths == 0).sum(),
        }
        storage.write_table(shard.file(job.ranks, ".parquet"), pa.concat_tables(tables))
        tally = {name: int(count) for name, count in (counts | rounding).items()}
        storage.write_json(
            shard.file(job.tallies, ".json"),
            {"counts": tally, "seconds": seconds, "similarities": similarities}
            | {"nearest_seconds": engine.setup_seconds - setup_before}
            | self._details(cases),
        )

    def _rounding(self, cases: Cases, policy: Policy, ranks: np.ndarray) -> dict[str, int]:
        """Rank some of the users again in float32, and count what differs."""
        rows = np.arange(0, len(cases), _CHECK_EVERY)
        some, rounded = cases.take(rows), ranks[rows]
        seed = self.asked.seeds[0]
        exact = self.exact.ranks(some.histories, some.targets, policy, seed, self.rules)
        return {
            "bf16_checked": len(rows),
            "bf16_moved": int(np.sum(exact != rounded)),
            "bf16_entered_top_10": int(np.sum((exact > 10) & (rounded <= 10))),
            "bf16_left_top_10": int(np.sum((exact <= 10) & (rounded > 10))),
        }

    def _details(self, cases: Cases) -> dict[str, object]:
        """For the report: what the users are like, and how many top-10 lists hold each item."""
        if not self.asked.detailed:
            return {"features": {}, "shown": []}
        shown = []
        for policy in self.asked.detailed:
            items, _ = self.engine.top(cases.histories, 10, policy, self.asked.seeds[0], self.rules)
            shown.append(np.stack(np.unique(items[items != PAD], return_counts=True), 1).tolist())
        popularity = self.engine.model.catalogue.counts[cases.targets] * (cases.targets != PAD)
        features = {"history_length": cases.histories.lengths, "target_popularity": popularity}
        return {
            "features": {key: value.tolist() for key, value in features.items()},
            "shown": shown,
        }


def _rows(cases: Cases, policy: str, seed: int, ranks: np.ndarray) -> pa.Table:
    policies, seeds = pa.repeat(policy, len(cases)), np.full(len(cases), seed, dtype=np.int32)
    return pa.table({"user_id": cases.user_ids, "policy": policies, "seed": seeds, "rank": ranks})
