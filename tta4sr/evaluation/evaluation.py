"""What an evaluation asks of its workers, and the results that it gathers from their shards."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa

from tta4sr import storage
from tta4sr.backbones.card import ModelCard
from tta4sr.core.ids import draws
from tta4sr.data.dataset import Dataset
from tta4sr.data.key_labels import KeyLabels
from tta4sr.data.protocol import Split
from tta4sr.data.schedule import Schedule
from tta4sr.errors import InputError
from tta4sr.evaluation.metrics import MAIN_METRIC, Gain, Grouping
from tta4sr.evaluation.shards import Shard
from tta4sr.policy.rules import CandidateRules
from tta4sr.policy.text import NONE, Policy

Precision = Literal["fp32", "bf16"]
Key = Policy | str  # a pass's policy, or its name if it has one
DETAILS = "-details.parquet"  # beside a shard's tallies, if any pass is detailed
# Validation requests that are enough for a verdict: a gain in N@10 is then known to within 0.002 to
# 0.005. A request costs more in a larger catalogue, so that gets the fewer.
_FEWEST_REQUESTS, _MOST_REQUESTS, _MOST_SCORES = 10_000, 25_000, 2_500_000_000
_FEWEST_USERS = 5000  # since one user's requests are alike


@dataclass(frozen=True)
class Sample:
    """A seeded sample of users: those whose id hashes to at most `limit`, on a scale of 0 to 1."""

    seed: int
    limit: float

    @classmethod
    def of(cls, dataset: Dataset, size: int | None, seed: int) -> Self | None:
        if size is None or size >= dataset.users:
            return None
        drawn = draws(dataset.read(["user_id"])["user_id"].to_pylist(), "sample", seed)
        return cls(seed, float(np.sort(drawn)[size - 1]))

    def holds(self, user_ids: list[str]) -> np.ndarray:
        return draws(user_ids, "sample", self.seed) <= self.limit

    @staticmethod
    def enough_users(dataset: Dataset, seed: int) -> int | None:
        """The size of a sample that is enough for a verdict, or None if that takes all users."""
        enough = min(max(_MOST_SCORES // len(dataset.items), _FEWEST_REQUESTS), _MOST_REQUESTS)
        if dataset.manifest["cases"]["validation"] <= enough:
            return None
        drawn = draws(dataset.read(["user_id"])["user_id"].to_pylist(), "sample", seed)
        own = np.sort(drawn[dataset.locate("validation").users])
        limit = max(own[enough - 1], np.unique(own)[:_FEWEST_USERS][-1])
        return int(np.sum(drawn <= limit)) if limit < own[-1] else None


def sampled(dataset: Dataset, sample: Sample | None) -> Dataset:
    return replace(dataset, in_sample=sample.holds) if sample else dataset


@dataclass(frozen=True)
class Inputs:
    """What is scored, for which users, and under which rules."""

    dataset: str
    model: str
    rules: CandidateRules
    index_file: str | None = None  # the evidence index, if a policy needs one
    batch_size: int | None = None
    sample: Sample | None = None
    key_labels: str | None = None  # a folder from `keys`; only its users are scored
    schedule: Schedule | None = None  # of refreshes. With one, evidence follows it
    answers_file: str | None = None  # the tables of the model's one-item answers
    adapted: str = ""  # the folder for working copies of models
    adapts_on: Schedule | None = None  # a stored policy's own, however often it is refreshed
    recorded: str = ""  # the folder of a record of the replay's evidence, which spares counting

    def open_dataset(self) -> Dataset:
        return sampled(Dataset.open(self.dataset), self.sample)

    def adapted_file(self, card: ModelCard, scope: str) -> str:
        return storage.join(self.adapted, f"{card.fingerprint}-{scope}")

    def updates_folder(self, card: ModelCard, scope: str) -> str:
        return f"{self.adapted_file(card, scope)}-updates"

    def share(self, users: int) -> float:
        """About how many of the dataset's `users` are scored, as a fraction."""
        labelled = KeyLabels.open(self.key_labels).users / users if self.key_labels else 1
        return min(labelled, self.sample.limit if self.sample else 1)


@dataclass(frozen=True)
class Pass:
    """One policy over all requests, under one seen-item rule."""

    policy: Policy
    keep_seen: bool
    name: str | None = None  # needed if the policy's text does not tell it from the other passes
    model: str | None = None  # in place of the inputs' own
    schedule: Schedule | None = None  # in place of the inputs' own
    is_nightly: bool = False  # with each history as it was at the latest refresh
    is_detailed: bool = False  # also keep its top-10 lists, and time single requests
    is_published: bool = True  # whether it gets a row of metrics, and its ranks are kept
    depth: int | None = None  # past which a rank may be only a lower bound. Not with details

    @property
    def key(self) -> Key:
        return self.name or self.policy


@dataclass(frozen=True)
class Evaluation:
    """Rank every target in each pass, with each seed."""

    inputs: Inputs
    split: Split
    passes: list[Pass]
    seeds: tuple[int, ...]
    similarity: bool = False
    precision: Precision = "fp32"
    cutoffs: tuple[int, ...] = ()  # the Ks of the metrics, beside the usual ones
    baseline: Policy = NONE  # what gains are over, if it is among the passes

    @property
    def policies(self) -> list[Policy]:
        return [one.policy for one in self.passes]


@dataclass(frozen=True)
class EvaluationJob:
    worker: ClassVar[str] = "tta4sr.evaluation.evaluator:Evaluator"

    evaluation: Evaluation
    ranks: str  # the folder for each shard's published ranks
    tallies: str  # the folder for what `Results` reads. A shard's .json comes last, to mark it done


@dataclass(frozen=True)
class Results:
    passes: list[Pass]
    grouping: Grouping
    ranks: dict[Key, np.ndarray]  # each [seeds, targets]
    seconds: dict[Key, float]
    similarities: dict[Key, float]
    counts: dict[str, int]
    detail_files: list[str]  # a row per request, with a column of top-10 lists per detailed policy
    latencies: dict[Policy, float]  # a detailed policy's median seconds for one request
    device: str
    nearest_seconds: float  # finding nearest items; not counted in any policy's seconds

    @classmethod
    def gather(cls, job: EvaluationJob, shards: list[Shard]) -> Self:
        asked, passes = job.evaluation, job.evaluation.passes
        keys = [one.key for one in passes]
        tallies = [storage.read_json(shard.file(job.tallies, ".json")) for shard in shards]
        counts: Counter[str] = Counter()
        for tally in tallies:
            counts.update(tally["counts"])
        if not counts["requests"]:
            raise InputError(f"no user of the sample has a {asked.split} target; raise --max-users")
        targets = pa.concat_tables(
            storage.read_table(s.file(job.tallies, ".parquet")) for s in shards
        )
        grouping = Grouping.of(targets)
        ranks = {key: _by_seed(targets[f"ranks of {key}"]) for key in keys}
        seconds, cosines = (
            dict(zip(keys, np.sum([tally[name] for tally in tallies], 0).tolist(), strict=True))
            for name in ("seconds", "similarities")
        )
        encoded = max(1, counts["requests"] - counts["fallback_users"])
        frozen = [one for one in passes if one.policy.operators and not one.policy.scopes]
        compared = [one.key for one in frozen if asked.similarity]
        timed = {
            one.policy: [seconds for tally in tallies for seconds in tally["latencies"][number]]
            for number, one in enumerate(passes)
            if one.is_detailed
        }
        return cls(
            passes,
            grouping,
            ranks,
            seconds,
            {key: cosines[key] / encoded for key in compared},
            {"users": int(grouping.users.max()) + 1, **counts},
            [shard.file(job.tallies, DETAILS) for shard in shards],
            {key: float(np.median(seconds)) for key, seconds in timed.items()},
            tallies[0]["device"],
            sum(tally["nearest_seconds"] for tally in tallies),
        )

    def values(self, key: Key, metric: str = MAIN_METRIC) -> np.ndarray:
        return self.grouping.values(self.ranks[key], metric)

    def gain(self, key: Key, over: Key, metric: str = MAIN_METRIC) -> Gain:
        return self.grouping.gain(self.ranks[key], self.ranks[over], metric)

    @property
    def detailed(self) -> list[Policy]:
        return list(self.latencies)

    def details(self, column: str) -> Iterator[tuple[slice, pa.Array]]:
        """A column a shard at a time, since lists are large, with the rows that each piece has."""
        start = 0
        for file in self.detail_files:
            piece = storage.read_table(file, [column])[column].combine_chunks()
            yield slice(start, start := start + len(piece)), piece

    def detail(self, column: str, row: int) -> Any:
        rows, piece = next(found for found in self.details(column) if row < found[0].stop)
        return piece[row - rows.start].as_py()

    def rows(self, metrics: list[str], baseline: Policy = NONE) -> list[dict[str, Any]]:
        rows = []
        for one in (one for one in self.passes if one.is_published):
            key = one.key
            row: dict[str, Any] = {"policy": str(key), "keep_seen": one.keep_seen}
            if one.name:
                row["runs_policy"] = str(one.policy)
            row |= {metric: float(self.values(key, metric).mean()) for metric in metrics}
            row["seconds"] = self.seconds[key]
            if key in self.similarities:
                row["similarity"] = self.similarities[key]
            if one.policy.is_random and len(self.ranks[key]) > 1:
                row["sd"] = {m: self.grouping.seed_sd(self.ranks[key], m) for m in metrics}
            if baseline in self.ranks:
                row["gain"] = {m: asdict(self.gain(key, baseline, m)) for m in metrics}
            rows.append(row)
        return rows


def _by_seed(ranks: pa.ChunkedArray) -> np.ndarray:
    """A list of ranks per target -> [seeds, targets]."""
    return ranks.combine_chunks().flatten().to_numpy().reshape(len(ranks), -1).T.copy()
