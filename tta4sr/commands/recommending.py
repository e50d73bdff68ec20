"""The commands that put a policy to use."""

from typing import Annotated

from pydantic import Field

from tta4sr import limits
from tta4sr.commands import flags
from tta4sr.commands.decorator import command
from tta4sr.commands.flags import Location
from tta4sr.commands.in_memory import OR_FRAME
from tta4sr.ingest.options import Ties
from tta4sr.workflows.recommend import write_recommendations
from tta4sr.workflows.recording import record_model
from tta4sr.workflows.refresh import refresh_evidence

LogArgument = Annotated[Location, OR_FRAME, "A log, in any format that `prepare` reads."]
PolicyArgument = Annotated[Location | None, "A sweep's policy.json, or policy text. Default: none."]


@command
def recommend(
    *,
    model: flags.Model,
    input: LogArgument,
    out: Annotated[Location, "A .parquet or .csv file."],
    policy: PolicyArgument = None,
    top: Annotated[int, Field(ge=1, le=limits.TOP), "Items per user."] = 10,
    rules: flags.Rules,
    force: flags.Force = False,
    reading: flags.Reading,
    ties: Annotated[Ties | None, "Default: as the policy was judged."] = None,
    keep_repeats: Annotated[bool | None, "Default: as the policy was judged."] = None,
    executor: flags.Actors,
    batch_size: flags.BatchSize = None,
) -> dict[str, int]:
    """Write the top items for every user of a log, from their whole history."""
    return write_recommendations(**locals())


@command
def refresh(
    *,
    model: flags.Model,
    policy: Annotated[Location, "A sweep's policy.json."],
    input: LogArgument,
    out: Annotated[Location, "The folder for the new policy.json and index."],
    force: flags.Force = False,
    reading: flags.Reading,
) -> None:
    """Rebuild a policy's evidence index from a current log, and keep its weights."""
    refresh_evidence(**locals())


@command
def log_model(
    *,
    model: flags.Model,
    policy: PolicyArgument = None,
    input: Annotated[
        Location | None, OR_FRAME, "A current log, to refresh the policy on first."
    ] = None,
    register_as: Annotated[str | None, "Also register it under this name."] = None,
    force: flags.Force = False,
    reading: flags.Reading,
) -> str:
    """Log a model with its policy as an MLflow pyfunc model, which `mlflow models serve` serves."""
    return record_model(**locals())
