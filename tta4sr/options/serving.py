"""The options of the commands that put a policy to use, or record results in MLflow."""

from typing import Annotated

from pydantic import Field

from tta4sr import limits
from tta4sr.errors import InputError
from tta4sr.ingest.options import Ties
from tta4sr.options import (
    ActorFlags,
    BatchSize,
    InMemory,
    Location,
    ModelFlag,
    Names,
    Options,
    ReadingFlags,
    RuleFlags,
)

InputLog = Annotated[Location, InMemory.FRAME, "A log, in any format that `prepare` reads."]
PolicyFlag = Annotated[Location | None, "A sweep's policy.json, or policy text. Default: none."]
Force = Annotated[bool, "Go on though the model or the log does not fit the policy."]


class RecommendOptions(RuleFlags, ReadingFlags, ActorFlags):
    """Write the top items for every user of a log, from their whole history."""

    model: ModelFlag
    input: InputLog
    out: Annotated[Location, "A .parquet or .csv file."]
    policy: PolicyFlag = None
    top: Annotated[int, Field(ge=1, le=limits.TOP), "Items per user."] = 10
    category: Annotated[Names, "List only items of this category. May repeat."] = ()
    ties: Annotated[Ties | None, "Default: as the policy was judged."] = None
    keep_repeats: Annotated[bool | None, "Default: as the policy was judged."] = None
    force: Force = False
    batch_size: BatchSize = None


class RefreshOptions(ReadingFlags):
    """Rebuild a policy's evidence index from a current log, and keep its weights."""

    model: ModelFlag
    policy: Annotated[Location, "A sweep's policy.json."]
    input: InputLog
    out: Annotated[Location, "The folder for the new policy.json and index."]
    titles: Annotated[
        Location | None, InMemory.FRAME, "A table of items, whose rows are added to the policy's."
    ] = None
    force: Force = False


class ServeOptions(Options):
    """Answer requests over HTTP, and swap in each new policy that the folder gets."""

    model: Annotated[
        Location | None, "As for `recommend`. A policy that never calls the model needs none."
    ] = None
    policy: PolicyFlag = None
    host: Annotated[
        str, Field(min_length=1), "The address to listen on. Set TTA4SR_TOKEN to ask for a token."
    ] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535), "0 takes a free one."] = 8080
    workers: Annotated[
        int | None, Field(ge=1, le=limits.WORKERS), "Default: one per CPU, up to 8."
    ] = None
    check_every: Annotated[
        float, Field(gt=0, le=3600), "Seconds between looks at the policy's folder."
    ] = 1
    force: Annotated[bool, "Serve a policy that was tuned for other weights."] = False

    def check(self) -> None:
        if not (self.model or self.policy):
            raise InputError("give --model, --policy or both")


class LogModelOptions(ReadingFlags):
    """Log a model with its policy as an MLflow pyfunc model, which `mlflow models serve` serves."""

    model: ModelFlag
    policy: PolicyFlag = None
    input: Annotated[
        Location | None, InMemory.FRAME, "A current log, to refresh the policy on first."
    ] = None
    register_as: Annotated[str | None, "Also register it under this name."] = None
    force: Force = False


class RecordOptions(Options):
    """Record a finished run in MLflow, such as one that ended while the server was down."""

    positional = "run"

    run: Annotated[Location, "A folder from `eval`, `sweep` or `train`."]
    with_users: Annotated[bool, "Also upload each user's ranks and the example histories."] = False
