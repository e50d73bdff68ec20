"""What `recommend` asks of its workers, and the columns that they write."""

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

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
    worker: ClassVar[str] = "tta4sr.jobs.recommender:ShardRecommender"

    model: str
    stored: StoredPolicy
    top: int
    batch_size: int | None
    histories: str  # a folder with one file per shard
    parts: str  # the folder for each shard's lists, and its counts, written last to mark it done
