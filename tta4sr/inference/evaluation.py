"""The work of one evaluation actor: load the model once, then rank shard after shard."""

from collections import Counter
from time import perf_counter

import numpy as np
import pyarrow as pa
import torch

from tta4sr import kernels, storage
from tta4sr.augment.policy import Policy
from tta4sr.data.dataset import Cases, Dataset, Split
from tta4sr.inference.engine import Engine
from tta4sr.inference.jobs import EvaluationJob, Setting, Shard
from tta4sr.inference.rules import miss_rank
from tta4sr.inference.stored_keys import KeyedHistories, StoredKeys
from tta4sr.sequences import PAD

_CHECK_EVERY = 8  # users, under bf16


class Bench:
    """A model and a dataset, joined by item id."""

    def __init__(self, setting: Setting, device: torch.device) -> None:
        self.dataset = Dataset.open(setting.dataset)
        self.engine = Engine.load(setting.model, device, setting.evidence, setting.batch_size)
        self.sample = setting.sample
        self.keys = StoredKeys.open(setting.keys) if setting.keys else None
        catalogue = self.engine.model.catalogue
        self.numbers = catalogue.numbers(self.dataset.items["item_id"])
        self.rules = setting.rules.resolve(catalogue)

    def cases(self, split: Split, start: int = 0, stop: int | None = None) -> Cases:
        cases = self.dataset.cases(split, start, stop)
        if self.keys:
            self.keys.check(self.dataset, split)
            cases = self.keys.attach(cases, start, stop)
        if self.sample is None:
            return cases
        return cases.take(np.flatnonzero(self.sample.holds(cases.user_ids.to_pylist())))

    def translate(self, cases: Cases) -> Cases:
        """Into the model's item numbers. Unknown items leave a history; a target becomes PAD."""
        histories = cases.histories.translate(self.numbers)
        return Cases(cases.user_ids, histories, self.numbers[cases.targets])


class Evaluator(Bench):
    def __init__(self, job: EvaluationJob, device: torch.device) -> None:
        super().__init__(job.setting, device)
        self.job = job
        self.exact = self.engine
        if job.precision == "bf16":
            self.engine = self.exact.in_bfloat16()
        # First calls pay for set-up, such as loading the kernels, which is no pass's cost.
        events = np.arange(2 * kernels.FEWEST_ROWS)
        offsets = np.arange(0, len(events) + 1, 2)
        pairs = KeyedHistories(events % self.engine.items, offsets, events % 2 == 0)
        self.engine.ranks(pairs, np.zeros(len(pairs), np.int64))
        for policy in job.policies:
            self.engine.ranks(pairs.take(np.arange(1)), np.zeros(1, np.int64), policy)

    def __call__(self, shard: Shard) -> None:
        job, engine = self.job, self.engine
        setup_before = engine.setup_seconds
        given = self.cases(job.split, shard.start, shard.stop)
        cases = self.translate(given)
        tables, seconds, similarities, rounding = [], [], [], Counter[str]()
        for policy in job.policies:
            distinct = job.seeds if policy.is_random else job.seeds[:1]
            started = perf_counter() - engine.setup_seconds
            passes = [
                engine.ranks(cases.histories, cases.targets, policy, seed, self.rules)
                for seed in distinct
            ]
            seconds.append((perf_counter() - engine.setup_seconds - started) / len(distinct))
            for number, seed in enumerate(job.seeds):
                tables.append(_rows(cases, str(policy), seed, passes[number % len(passes)]))
            if engine is not self.exact:
                rounding.update(self._rounding(cases, policy, passes[0]))
            if job.similarity:
                cosines = engine.similarities(cases.histories, policy, job.seeds[0])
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
        exact = self.exact.ranks(
            some.histories, some.targets, policy, self.job.seeds[0], self.rules
        )
        return {
            "bf16_checked": len(rows),
            "bf16_moved": int(np.sum(exact != rounded)),
            "bf16_entered_top_10": int(np.sum((exact > 10) & (rounded <= 10))),
            "bf16_left_top_10": int(np.sum((exact <= 10) & (rounded > 10))),
        }

    def _details(self, cases: Cases) -> dict[str, object]:
        if not self.job.detailed:
            return {"features": {}, "shown": []}
        shown = []
        for policy in self.job.detailed:
            items, _ = self.engine.top(cases.histories, 10, policy, self.job.seeds[0], self.rules)
            shown.append(np.stack(np.unique(items[items != PAD], return_counts=True), 1).tolist())
        popularity = self.engine.model.catalogue.counts[cases.targets] * (cases.targets != PAD)
        features = {"history_length": cases.histories.lengths, "target_popularity": popularity}
        return {
            "features": {key: value.tolist() for key, value in features.items()},
            "shown": shown,
        }


def _rows(cases: Cases, policy: str, seed: int, ranks: np.ndarray) -> pa.Table:
    return pa.table(
        {
            "user_id": cases.user_ids,
            "policy": pa.repeat(policy, len(cases)),
            "seed": np.full(len(cases), seed, dtype=np.int32),
            "rank": ranks,
        }
    )
