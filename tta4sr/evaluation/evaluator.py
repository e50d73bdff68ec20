"""The worker of an evaluation: loads the models once, then ranks and stores shard after shard."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from tta4sr import storage
from tta4sr.core.sequences import PAD, Sequences, example_history
from tta4sr.data.protocol import Requests
from tta4sr.evaluation.evaluation import DETAILS, EvaluationJob, Pass
from tta4sr.evaluation.ranker import LISTED, Ranked, Ranker
from tta4sr.evaluation.shards import Shard
from tta4sr.policy.text import NONE

_LATEST_SHOWN = 5  # items of a history, in the report's examples


class Evaluator:
    def __init__(self, job: EvaluationJob, device: torch.device) -> None:
        self.job, self.asked, inputs = job, job.evaluation, job.evaluation.inputs
        self.rankers = {
            # A record is in the item numbers of the inputs' own model.
            model: Ranker(replace(inputs, model=model, recorded="") if model else inputs, device)
            for model in dict.fromkeys([None, *(one.model for one in self.asked.passes)])
        }
        self.main = self.rankers[None]
        self.item_ids = self.main.dataset.items["item_id"].combine_chunks()
        if self.asked.precision == "bf16":
            self.main.engine = self.main.engine.in_bfloat16()
        self._warm_up()

    def _warm_up(self) -> None:
        """So that loading the kernels and the evidence counts as no policy's time."""
        engine = self.main.engine
        for policy in dict.fromkeys([NONE, *self.asked.policies]):
            if not (policy.reads_log and self.asked.inputs.schedule):  # then none is counted yet
                engine.ranks(example_history(), np.zeros(1, np.int64), policy)

    def __call__(self, shard: Shard) -> None:
        job, asked, engine = self.job, self.asked, self.main.engine
        setup_before = engine.setup_seconds
        for_nightly = any(one.is_nightly for one in asked.passes)
        given = self.main.requests(asked.split, shard.start, shard.stop, for_nightly)
        found: dict[Pass, Ranked] = {}
        for model, ranker in self.rankers.items():
            own = [one for one in asked.passes if one.model == model]
            found |= ranker.rank(ranker.translate(given), own, asked.seeds, asked.similarity)
        targets, requests = self._targets(given), self.main.translate(given)
        storage.write_table(shard.file(job.ranks, ".parquet"), self._published(targets, found))
        for one, ranked in found.items():
            by_seed = pa.FixedSizeListArray.from_arrays(ranked.ranks.T.ravel(), len(asked.seeds))
            targets = targets.append_column(f"ranks of {one.key}", by_seed)
        storage.write_table(shard.file(job.tallies, ".parquet"), targets)
        if any(one.is_detailed for one in asked.passes):
            details = self._details(given, requests, found)
            storage.write_table(shard.file(job.tallies, DETAILS), details)
        tally = {
            "counts": self._counts(given, requests),
            "seconds": [found[one].seconds for one in asked.passes],
            "similarities": [found[one].similarity for one in asked.passes],
            "latencies": [found[one].latencies for one in asked.passes],
            "device": engine.device.type,
            "nearest_seconds": engine.setup_seconds - setup_before,
        }
        storage.write_json(shard.file(job.tallies, ".json"), tally)

    def _targets(self, requests: Requests) -> pa.Table:
        """A row per target, with what tells it from all others."""
        owners = requests.baskets.owners
        columns = {"user_id": requests.user_ids.take(owners)}
        if self.main.dataset.protocol.is_replay:
            columns["time"] = requests.times[owners]
            columns["item_id"] = self.item_ids.take(requests.targets)
        return pa.table(columns)

    def _published(self, targets: pa.Table, found: dict[Pass, Ranked]) -> pa.Table:
        """The run's `ranks`: a row per target, pass and seed."""
        return pa.concat_tables(
            targets.add_column(1, "policy", pa.repeat(str(one.key), len(ranks)))
            .add_column(2, "seed", pa.array(np.full(len(ranks), seed, np.int32)))
            .add_column(3, "rank", pa.array(ranks))
            for one in self.asked.passes
            if one.is_published
            for seed, ranks in zip(self.asked.seeds, found[one].ranks, strict=True)
        )

    def _counts(self, given: Requests, requests: Requests) -> dict[str, int]:
        """`given` is in the dataset's item numbers, and `requests` the same in the engine's."""
        rules, candidates, targets = self.main.rules, self.main.engine.candidates, requests.targets
        known, repeats = candidates.for_model(requests.histories), given.repeats()
        excluded = repeats & (not rules.keep_seen)
        if rules.allowed is not None:
            excluded |= ~rules.allowed[targets]
        counts = {
            "requests": len(requests),
            "targets": len(targets),
            "unknown_events": len(given.histories.values) - len(known.values),
            "unknown_targets": np.sum((targets == PAD) | (targets >= candidates.in_model)),
            "excluded_targets": np.sum(excluded & (targets != PAD)),
            "repeated_targets": repeats.sum(),
            "fallback_users": np.sum(known.lengths == 0),
        }
        return {name: int(count) for name, count in counts.items()}

    def _details(self, given: Requests, requests: Requests, found: dict[Pass, Ranked]) -> pa.Table:
        """A row per request, for the report. A basket's popularity is that of its first target."""
        first = requests.targets[requests.baskets.offsets[:-1]]
        columns = {
            "history_length": requests.histories.lengths,
            "target_popularity": self.main.engine.candidates.counts[first] * (first != PAD),
            "history": _in_ids(given.histories.latest(_LATEST_SHOWN), self.item_ids),
            "targets": _in_ids(given.baskets, self.item_ids),
            "is_repeat": pa.LargeListArray.from_arrays(given.baskets.offsets, given.repeats()),
        }
        for one, ranked in found.items():
            if ranked.lists is not None:
                lists = Sequences.from_lengths(ranked.lists.ravel(), [LISTED] * len(given))
                lists = lists.without_pads()
                columns[str(one.key)] = _in_ids(lists, self.main.engine.candidates.ids)
                is_seen = replace(requests, baskets=lists).repeats()
                columns[f"seen in {one.key}"] = pa.LargeListArray.from_arrays(
                    lists.offsets, is_seen
                )
        return pa.table(columns)


def _in_ids(lists: Sequences, ids: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays(lists.offsets, ids.take(lists.values))
