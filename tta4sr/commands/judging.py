"""The commands that measure policies."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from tta4sr import limits
from tta4sr.commands import data, flags, models
from tta4sr.commands.decorator import check_flags, command
from tta4sr.commands.flags import Location, Locations, OneOrMore, Positive, Texts
from tta4sr.data.requests import Split
from tta4sr.evaluation.evaluation import Precision
from tta4sr.evaluation.metrics import MAIN_METRIC
from tta4sr.execution import executor_for
from tta4sr.search.space import SHIPPED
from tta4sr.workflows.compare import compare_runs
from tta4sr.workflows.demo import run_demo
from tta4sr.workflows.evaluate import run_evaluation
from tta4sr.workflows.recording import record_folder
from tta4sr.workflows.reproduce import run_reproduction
from tta4sr.workflows.sweep import run_sweep

Similarity = Annotated[bool, "Also measure how close the views stay to the original."]
RefreshEvery = Annotated[
    str | None, "Under replay: such as 1h, 1d, 7d or never. Default: 1d, or 1h for a short log."
]


@command
def evaluate(
    *,
    dataset: flags.Dataset,
    model: Annotated[
        Locations,
        "A folder from `import` or `train`, or a name such as sasrec-beauty. "
        "Repeat it to get one run per model inside --out.",
    ],
    out: Annotated[Location, "The folder for the ranks and metrics."],
    tta: Annotated[
        Texts, "A policy, such as none or tmask_r:sigma=0.5,m=10. Repeat it for more."
    ] = (),
    policy: Annotated[
        Location | None, "A sweep's policy.json. Its seed and rules become the defaults."
    ] = None,
    seeds: Annotated[int, Field(ge=1, le=limits.SEEDS), "How many seeds to run."] = 1,
    seed: Annotated[flags.Seed | None, "The first seed. Default: 0."] = None,
    on: Annotated[Split, "Which targets to rank."] = "test",
    k: Annotated[
        Sequence[Annotated[int, Field(ge=1, le=limits.TOP)]],
        OneOrMore,
        Field(max_length=limits.LIST_LENGTHS),
        "A list length to report the metrics at. May repeat. Default: 5, 10 and 20.",
    ] = (),
    refresh_every: RefreshEvery = None,
    keys: Annotated[
        Location | None, "A folder from `keys`, for positions=. Only its users are ranked."
    ] = None,
    rules: flags.Rules,
    force: Annotated[
        bool, "Go on though the model does not fit the policy, or --out has other unfinished work."
    ] = False,
    similarity: Similarity = False,
    precision: Annotated[
        Precision, "Of the encoder. bf16 is for GPUs, and reports what it moves."
    ] = "fp32",
    executor: flags.Actors,
    batch_size: flags.BatchSize = None,
) -> list[dict[str, Any]]:
    """Rank every user's target under each policy, and compare the policies."""
    return run_evaluation(**locals())


@command
def sweep(
    *,
    dataset: flags.Dataset,
    model: flags.Model,
    out: Annotated[Location, "The folder for the verdict, policy and report."],
    space: Annotated[
        Location, f"What to search: {', '.join(SHIPPED)}, or a YAML file."
    ] = "default",
    per_operator: Annotated[
        bool, "Tune every operator with an equal budget, and test each one."
    ] = False,
    max_users: flags.MaxUsers = None,
    seeds: Annotated[int, Field(ge=1, le=limits.SEEDS), "Seeds of the final test."] = 5,
    seed: flags.Seed = 0,
    refresh_every: RefreshEvery = None,
    retrained: Annotated[
        Location | None, "A model from `train --through validation`, to compare with."
    ] = None,
    rules: flags.Rules,
    similarity: Similarity = False,
    force: flags.Discard = False,
    executor: flags.Actors,
    batch_size: flags.BatchSize = None,
) -> dict[str, Any]:
    """Find the best policy on validation, and say whether it helps this model."""
    return run_sweep(**locals())


@command
def compare(
    runs: Annotated[Locations, "Two or more folders from `eval` or `sweep`, on the same requests."],
    *,
    tta: Annotated[
        Texts,
        "The row to compare, by its policy or its role in a sweep: once for all runs, or once "
        "per run. Default: a sweep's chosen row, and the policies that the runs share.",
    ] = (),
    metric: Annotated[Texts, "Such as hit_at_10, recall_at_50 or mrr. May repeat."] = (
        MAIN_METRIC,
    ),
    out: Annotated[Location | None, "Also write the table to this .csv or .parquet file."] = None,
) -> list[dict[str, Any]]:
    """Give each run's paired difference from the first, with its interval and p-value."""
    return compare_runs(**locals())


@command
def record(
    run: Annotated[Location, "A folder from `eval`, `sweep` or `train`."],
    *,
    with_users: Annotated[bool, "Also upload each user's ranks and the example histories."] = False,
) -> None:
    """Record a finished run in MLflow, such as one that ended while the server was down."""
    record_folder(run, with_users)


@command
def reproduce(
    table: Annotated[
        Sequence[str | int], OneOrMore, Field(min_length=1), "1 to 10, figure-6, or all."
    ],
    *,
    out: Annotated[Location, "The folder for the tables and all their work."],
    dataset: Annotated[Locations, "beauty, sports, home, yelp or a folder. May repeat."] = (
        "beauty",
    ),
    backbone: Annotated[Texts, "Run only this backbone's rows. May repeat."] = (),
    recipes: Annotated[
        Location, "How to train what is missing: full, short or a YAML file."
    ] = "full",
    released: Annotated[bool, "Use the authors' SASRec and GRU4Rec weights, or train them."] = True,
    seeds: Annotated[int, Field(ge=1, le=limits.SEEDS), "Seeds of TTA."] = 5,
    tune_users: Annotated[Positive | None, "Choose settings on this many validation users."] = None,
    llm: Annotated[Location | None, "For Table 4, as in `tta4sr keys`."] = None,
    endpoint: Annotated[str | None, "The server of --llm."] = None,
    titles: Annotated[
        Location | None, "Item titles for --llm; the paper's files have none."
    ] = None,
    dry_run: Annotated[bool, "Only list the work that is left."] = False,
    report_only: Annotated[
        bool, "Run nothing; write the tables from the work under these options."
    ] = False,
    executor: flags.Actors,
) -> list[dict[str, Any]]:
    """Measure the paper's tables, and print our figures beside the paper's.

    Finished work is reused, so the same command goes on after an interruption.
    """
    return run_reproduction(**locals(), check_flags=_check_flags)


def _check_flags(command_name: str, given: dict[str, Any]) -> None:
    check_flags({"train": models.train, "keys": data.keys}[command_name], given)


@command
def demo(*, out: Annotated[Location, "The folder for all that it makes."] = "runs/demo") -> None:
    """Prepare, train, sweep and evaluate on a small synthetic log. It needs no data."""
    run_demo(out, executor_for(None))
