"""The options of the commands that measure policies."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from tta4sr import limits
from tta4sr.data.protocol import Split
from tta4sr.evaluation.evaluation import Precision
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.options import (
    ActorFlags,
    BatchSize,
    DatasetFlag,
    Discard,
    Location,
    Locations,
    ModelFlag,
    OneOrMore,
    Options,
    Positive,
    RuleFlags,
    Seed,
    Texts,
)
from tta4sr.search.space import SHIPPED


class RankingFlags(RuleFlags, ActorFlags):
    refresh_every: Annotated[
        str | None, "Under replay: such as 1h, 1d, 7d or never. Default: 1d, or 1h for a short log."
    ] = None
    similarity: Annotated[bool, "Also measure how close the views stay to the original."] = False
    batch_size: BatchSize = None

    @property
    def result_flags(self) -> dict[str, Any]:
        """Those that can change a result, for a refusal to name when unfinished work differs."""
        return self.model_dump(exclude={"out", "actors", "batch_size", "force", "k"})


class EvalOptions(RankingFlags):
    """Rank every user's target under each policy, and compare the policies."""

    dataset: DatasetFlag
    model: Annotated[
        Locations,
        "A folder from `import` or `train`, or a name such as sasrec-beauty. "
        "Repeat it to get one run per model inside --out.",
    ]
    out: Annotated[Location, "The folder for the ranks and metrics."]
    tta: Annotated[
        Texts, "A policy, such as none or tmask_r:sigma=0.5,m=10. Repeat it for more."
    ] = ()
    policy: Annotated[
        Location | None, "A sweep's policy.json. Its seed and rules become the defaults."
    ] = None
    baseline: Annotated[
        str | None, "The policy that gains are measured over. It is run too. Default: none."
    ] = None
    seeds: Annotated[int, Field(ge=1, le=limits.SEEDS), "How many seeds to run."] = 1
    seed: Annotated[Seed | None, "The first seed. Default: 0."] = None
    on: Annotated[Split, "Which targets to rank."] = "test"
    k: Annotated[
        Sequence[Annotated[int, Field(ge=1, le=limits.TOP)]],
        OneOrMore,
        Field(max_length=limits.LIST_LENGTHS),
        "A list length to report the metrics at. May repeat. Default: 5, 10 and 20.",
    ] = ()
    keys: Annotated[
        Location | None, "A folder from `keys`, for positions=. Only its users are ranked."
    ] = None
    precision: Annotated[Precision, "Of the encoder. bf16 is for GPUs."] = "fp32"
    force: Annotated[
        bool, "Go on though the model does not fit the policy, or --out has other unfinished work."
    ] = False


class SweepOptions(RankingFlags):
    """Find the best policy on validation, and say whether it helps this model."""

    dataset: DatasetFlag
    model: ModelFlag
    out: Annotated[Location, "The folder for the verdict, policy and report."]
    space: Annotated[Location, f"What to search: {', '.join(SHIPPED)}, or a YAML file."] = "default"
    per_operator: Annotated[
        bool, "Tune every operator with an equal budget, and test each one."
    ] = False
    max_users: Annotated[
        Positive | None, "Use a seeded sample of so many users. Default: enough for a verdict."
    ] = None
    seeds: Annotated[
        Annotated[int, Field(ge=1, le=limits.SEEDS)] | None,
        "Seeds of the final test. Default: 5, or fewer on a large one.",
    ] = None
    seed: Seed = 0
    retrained: Annotated[
        Location | None, "A model from `train --through validation`, to compare with."
    ] = None
    force: Discard = False


class CompareOptions(Options):
    """Give each run's paired difference from the first, with its interval and p-value."""

    positional = "runs"

    runs: Annotated[Locations, "Two or more folders from `eval` or `sweep`, on the same requests."]
    tta: Annotated[
        Texts,
        "The row to compare, by its policy or its role in a sweep: once for all runs, or once "
        "per run. Default: a sweep's chosen row, and the policies that the runs share.",
    ] = ()
    metric: Annotated[Texts, "Such as hit_at_10, recall_at_50 or mrr. May repeat."] = (MAIN_METRIC,)
    out: Annotated[Location | None, "Also write the table to this .csv or .parquet file."] = None
