"""The job of `recommend`: for each shard, a file of histories in and a file of top-k rows out."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.evaluation.shards import Shard
from tta4sr.policy.stored import StoredPolicy

ROWS_AT_ONCE = 2**17  # so that memory does not grow with the length of the lists
RECOMMENDATIONS = pa.schema(
    {
        "user_id": pa.string(),
        "rank": pa.int32(),
        "item_id": pa.string(),
        "score": pa.float32(),
        "fallback": pa.bool_(),
    }
)


@dataclass(frozen=True)
class RecommendationJob:
    worker: ClassVar[str] = "tta4sr.evaluation.recommendation:ShardRecommender"

    model: str
    stored: StoredPolicy
    top: int
    batch_size: int | None
    now: int | None  # the end of the log, for a policy that cannot do without times
    histories: str  # a folder with one file per shard
    parts: str  # the folder for each shard's lists, and its counts, written last to mark it done


class ShardRecommender:
    def __init__(self, job: RecommendationJob, device: Any) -> None:
        from tta4sr.inference.serving import Recommender, load_engine

        self.job = job
        engine = load_engine(ModelCard.open(job.model), job.stored, device, job.batch_size)
        self.recommender = Recommender(engine, job.stored)

    def __call__(self, shard: Shard) -> None:
        job, counts = self.job, Counter[str]()
        table = storage.read_table(shard.file(job.histories, ".parquet"))
        with (
            storage.writing(shard.file(job.parts, ".parquet")) as path,
            pq.ParquetWriter(path, RECOMMENDATIONS, compression="zstd") as writer,
        ):
            for users in table.to_batches(max(1, ROWS_AT_ONCE // job.top)):
                writer.write_table(self._lists(users, counts))
        storage.write_json(shard.file(job.parts, ".json"), counts)

    def _lists(self, users: pa.RecordBatch, counts: Counter[str]) -> pa.Table:
        job, seen = self.job, None
        if "low_rated" in users.column_names and not job.stored.rules.keep_seen:
            seen = users["low_rated"].to_pylist()  # not in the history, but seen all the same
        context: dict[str, Any] = {}
        if "kinds" in users.column_names:
            context["kinds"] = users["kinds"].to_pylist()
        if "times" in users.column_names:
            context["times"] = users["times"].to_numpy(zero_copy_only=False)
            context["now"] = np.datetime64(job.now, "ns")
        results = self.recommender.recommend(users["items"].to_pylist(), job.top, seen, **context)
        counts.update(
            users=len(results),
            unknown_events=sum(result.unknown for result in results),
            fallback_users=sum(result.fallback for result in results),
            short_lists=sum(len(result.items) < job.top for result in results),
        )
        owners = zip(users["user_id"].to_pylist(), results, strict=True)
        columns = [
            [user for user, result in owners for _ in result.items],
            [rank for result in results for rank in range(1, len(result.items) + 1)],
            [item for result in results for item in result.items],
            [score for result in results for score in result.scores],
            [result.fallback for result in results for _ in result.items],
        ]
        return pa.table(columns, schema=RECOMMENDATIONS)
