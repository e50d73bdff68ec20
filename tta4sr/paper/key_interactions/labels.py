"""The jobs of `tta4sr keys`. Workers write labels shard by shard, and the driver joins them."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from tta4sr import storage
from tta4sr.core.sequences import Sequences
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import LABELS, LABELS_SCHEMA
from tta4sr.data.protocol import Requests, Split
from tta4sr.evaluation.evaluation import Sample, sampled
from tta4sr.evaluation.shards import Shard
from tta4sr.paper.key_interactions.llm import Llm

_USERS_PER_PART = 16_384
_COMMONEST = 5


@dataclass(frozen=True)
class LabellingJob:
    worker: ClassVar[str]

    dataset: str
    split: Split
    sample: Sample | None
    shards: str  # the folder that gets each shard's labels and counts

    def labels(self, shards: list[Shard]) -> pa.Table:
        return pa.concat_tables(storage.read_table(s.file(self.shards, ".parquet")) for s in shards)


@dataclass(frozen=True)
class InfluenceJob(LabellingJob):
    worker = "tta4sr.paper.key_interactions.influence:InfluenceLabeller"

    model: str


@dataclass(frozen=True)
class LlmJob(LabellingJob):
    worker = "tta4sr.paper.key_interactions.llm_labeller:LlmLabeller"

    llm: Llm
    earlier_replies: str  # the cached replies of an earlier run; the file need not exist
    new_replies: str  # the folder that gets a file per new reply
    reordered: frozenset[str] = frozenset()  # ask about only these users, in another order


class Labeller:
    """A worker that labels one shard per call. Subclasses supply `select`."""

    def __init__(self, job: LabellingJob) -> None:
        self.job = job
        self.dataset = sampled(Dataset.open(job.dataset), job.sample)

    def select(self, cases: Requests) -> tuple[pa.Array, Sequences, Counter[str]]:
        """The users that got labels, their key positions, and why the others got none."""
        raise NotImplementedError

    def __call__(self, shard: Shard) -> None:
        job = self.job
        cases = self.dataset.requests(job.split, shard.start, shard.stop)
        user_ids, positions, unusable = self.select(cases)
        lists = pa.ListArray.from_arrays(positions.offsets, positions.values)
        labels = pa.table([user_ids, lists], LABELS_SCHEMA.names).cast(LABELS_SCHEMA)
        storage.write_table(shard.file(job.shards, ".parquet"), labels)
        # Written last, because this file marks the shard as done.
        storage.write_json(shard.file(job.shards, ".json"), dict(unusable))


def gather(job: LabellingJob, shards: list[Shard], folder: str) -> dict[str, Any]:
    """Join the shards into parts in `folder`, and return the manifest's fields about them."""
    storage.remove(storage.join(folder, LABELS))
    unusable: Counter[str] = Counter()
    choices: Counter[str] = Counter()
    parts, fingerprint = {}, hashlib.sha256()
    for number, grouped in groupby(shards, lambda shard: shard.start // _USERS_PER_PART):
        group = list(grouped)
        labels = job.labels(group)
        part = Shard(number, group[0].start, group[-1].stop)
        location = part.file(storage.join(folder, LABELS), ".parquet")
        storage.write_table(location, labels)
        parts[storage.name(location)] = [part.start, part.stop]
        for shard in group:
            unusable.update(storage.read_json(shard.file(job.shards, ".json")))
        texts = pc.binary_join(labels["positions"].cast(pa.list_(pa.string())), " ").to_pylist()
        choices.update(texts)
        rows = zip(labels["user_id"].to_pylist(), texts, strict=True)
        fingerprint.update("".join(map(repr, rows)).encode())
    usable = choices.total()
    return {
        "fingerprint": fingerprint.hexdigest()[:16],
        "counts": {
            "asked": usable + unusable.total(),
            "usable": usable,
            "unusable": dict(unusable.most_common()),
        },
        # Reveals a language model that gives everyone the same reply.
        "commonest": [
            {"positions": list(map(int, text.split())), "users": users}
            for text, users in choices.most_common(_COMMONEST)
        ],
        "parts": parts,
    }
