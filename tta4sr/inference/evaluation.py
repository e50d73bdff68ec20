"""The work of one evaluation actor: load the model once, then rank shard after shard."""

from dataclasses import replace
from time import perf_counter

import numpy as np
import pyarrow as pa
import torch

from tta4sr import storage
from tta4sr.backbones.model import Model
from tta4sr.data.dataset import Cases, Dataset
from tta4sr.inference.budget import Budget
from tta4sr.inference.engine import Engine
from tta4sr.inference.jobs import EvaluationJob, Setting, Shard
from tta4sr.inference.rules import miss_rank
from tta4sr.sequences import PAD


def load_engine(model: str, batch_size: int | None, device: torch.device) -> Engine:
    budget = Budget.for_device(device)
    return Engine(Model.load(model, device), replace(budget, users=batch_size or budget.users))


class Bench:
    """A model and a dataset, joined by item id."""

    def __init__(self, setting: Setting, device: torch.device) -> None:
        self.dataset = Dataset.open(setting.dataset)
        self.engine = load_engine(setting.model, setting.batch_size, device)
        catalogue = self.engine.model.catalogue
        self.numbers = catalogue.numbers(self.dataset.items["item_id"])
        self.rules = setting.rules.resolve(catalogue)

    def translate(self, cases: Cases) -> Cases:
        """Into the model's item numbers. Unknown items leave a history; a target becomes PAD."""
        histories = cases.histories.translate(self.numbers)
        return Cases(cases.user_ids, histories, self.numbers[cases.targets])


class Evaluator(Bench):
    def __init__(self, job: EvaluationJob, device: torch.device) -> None:
        super().__init__(job.setting, device)
        self.job = job

    def __call__(self, shard: Shard) -> None:
        job, engine = self.job, self.engine
        given = self.dataset.cases(job.split, shard.start, shard.stop)
        cases = self.translate(given)
        tables, seconds, similarities = [], [], []
        for policy in job.policies:
            distinct = job.seeds if policy.is_random else job.seeds[:1]
            started = perf_counter()
            passes = [
                engine.ranks(cases.histories, cases.targets, policy, seed, self.rules)
                for seed in distinct
            ]
            seconds.append((perf_counter() - started) / len(distinct))
            for number, seed in enumerate(job.seeds):
                tables.append(_rows(cases, str(policy), seed, passes[number % len(passes)]))
            if job.similarity:
                cosines = engine.similarities(cases.histories, policy, job.seeds[0])
                similarities.append(float(np.nansum(cosines, dtype=np.float64)))

        unknown = cases.targets == PAD
        repeats = given.histories.values == given.targets[given.histories.owners]
        counts = {
            "users": len(cases),
            "events": len(given.histories.values) + len(cases),
            "unknown_events": len(given.histories.values) - len(cases.histories.values),
            "unknown_targets": unknown.sum(),
            "excluded_targets": ((passes[0] == miss_rank(engine.items)) & ~unknown).sum(),
            "repeated_targets": len(np.unique(given.histories.owners[repeats])),
            "fallback_users": (cases.histories.lengths == 0).sum(),
        }
        storage.write_table(shard.file(job.ranks, ".parquet"), pa.concat_tables(tables))
        tally = {name: int(count) for name, count in counts.items()}
        storage.write_json(
            shard.file(job.tallies, ".json"),
            {"counts": tally, "seconds": seconds, "similarities": similarities},
        )


def _rows(cases: Cases, policy: str, seed: int, ranks: np.ndarray) -> pa.Table:
    return pa.table(
        {
            "user_id": cases.user_ids,
            "policy": pa.repeat(policy, len(cases)),
            "seed": np.full(len(cases), seed, dtype=np.int32),
            "rank": ranks,
        }
    )
