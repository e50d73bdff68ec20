"""The work of one `recommend` actor: a file of histories in, a file of top-k rows out."""

import pyarrow as pa
import torch

from tta4sr import storage
from tta4sr.inference.engine import Engine
from tta4sr.inference.serving import Recommender
from tta4sr.jobs.recommendation import RECOMMENDATIONS, RecommendationJob
from tta4sr.jobs.shards import Shard


class ShardRecommender:
    def __init__(self, job: RecommendationJob, device: torch.device) -> None:
        self.job = job
        engine = Engine.load(job.model, device, job.stored.index_file, job.batch_size)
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
        storage.write_table(
            shard.file(job.parts, ".parquet"), pa.table(columns, schema=RECOMMENDATIONS)
        )
        counts = {
            "users": len(results),
            "unknown_events": sum(result.unknown for result in results),
            "fallback_users": sum(result.fallback for result in results),
            "short_lists": sum(len(result.items) < job.top for result in results),
        }
        storage.write_json(shard.file(job.parts, ".json"), counts)
