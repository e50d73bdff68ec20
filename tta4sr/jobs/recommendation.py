"""The job of `recommend`: for each shard, a file of histories in and a file of top-k rows out."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.jobs.shards import Shard
from tta4sr.policy.stored import StoredPolicy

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
    worker: ClassVar[str] = "tta4sr.jobs.recommendation:ShardRecommender"

    model: str
    stored: StoredPolicy
    top: int
    batch_size: int | None
    histories: str  # a folder with one file per shard
    parts: str  # the folder for each shard's lists, and its counts, written last to mark it done


class ShardRecommender:
    def __init__(self, job: RecommendationJob, device: Any) -> None:
        from tta4sr.inference.serving import Recommender, load_engine

        self.job = job
        engine = load_engine(ModelCard.open(job.model), job.stored, device, job.batch_size)
        self.recommender = Recommender(engine, job.stored)

    def __call__(self, shard: Shard) -> None:
        job = self.job
        table = storage.read_table(shard.file(job.histories, ".parquet"))
        results = self.recommender.recommend(table["items"].to_pylist(), job.top)
        users = zip(table["user_id"].to_pylist(), results, strict=True)
        columns = [
            [user for user, result in users for _ in result.items],
            [rank for result in results for rank in range(1, len(result.items) + 1)],
            [item for result in results for item in result.items],
            [score for result in results for score in result.scores],
            [result.fallback for result in results for _ in result.items],
        ]
        lists = pa.table(columns, schema=RECOMMENDATIONS)
        storage.write_table(shard.file(job.parts, ".parquet"), lists)
        counts = {
            "users": len(results),
            "unknown_events": sum(result.unknown for result in results),
            "fallback_users": sum(result.fallback for result in results),
            "short_lists": sum(len(result.items) < job.top for result in results),
        }
        storage.write_json(shard.file(job.parts, ".json"), counts)
