"""The commands that prepare and label data."""

from typing import Annotated, Any

from pydantic import Field

from tta4sr.commands import flags
from tta4sr.commands.decorator import command
from tta4sr.commands.flags import Location, Text
from tta4sr.commands.in_memory import OR_FRAME
from tta4sr.data.options import DatasetOptions, SplitRule
from tta4sr.data.requests import Split
from tta4sr.ingest.dates import parse_date_flag
from tta4sr.ingest.options import LogOptions, Ties
from tta4sr.paper.key_interactions.jobs import Llm
from tta4sr.workflows import datasets
from tta4sr.workflows.key_interactions import label_key_interactions


@command
def prepare(
    log: Annotated[
        Location, OR_FRAME, "A file, a folder or a quoted glob; or beauty, sports, home or yelp."
    ],
    *,
    out: Annotated[Location, "The dataset folder to write."],
    reading: flags.Reading,
    ties: Annotated[
        Ties, "Order events with equal times by a seeded hash, or as in the file."
    ] = "shuffle",
    keep_repeats: Annotated[
        bool, "Keep every event of a user with an item, not only the first."
    ] = False,
    min_count: Annotated[
        int, Field(ge=1, lt=2**31), "The events that every user and item must have."
    ] = 5,
    split: Annotated[
        SplitRule | None,
        "Hold out each user's last events, or their first after a date; or replay every event. "
        "Default: replay if the log has times, else last.",
    ] = None,
    validation_from: Annotated[Text, "The date that starts validation; by default at 80%."] = None,
    test_from: Annotated[Text, "The date that starts the test; by default at 90%."] = None,
    titles: Annotated[Location | None, OR_FRAME, "A file of item ids and titles."] = None,
    seed: flags.Seed = 0,
) -> dict[str, Any]:
    """Turn a log into a dataset: ordered, filtered to its k-core, and split."""
    log_options = LogOptions(**reading, ties=ties, keep_repeats=keep_repeats, seed=seed)
    options = DatasetOptions(
        min_count=min_count,
        split=split,
        validation_from=parse_date_flag(validation_from, "--validation-from"),
        test_from=parse_date_flag(test_from, "--test-from"),
        titles=titles,
    )
    return datasets.prepare(log, out, log_options, options)


@command
def keys(
    *,
    dataset: flags.Dataset,
    out: Annotated[Location, "The folder for the labels and cached answers."],
    model: Annotated[Location | None, "Select by what moves this model's scores most."] = None,
    llm: Annotated[
        Location | None, "Ask this model: its name at --endpoint, or else on Hugging Face."
    ] = None,
    endpoint: Annotated[
        str | None, "An OpenAI-compatible base URL. Its key comes from OPENAI_API_KEY."
    ] = None,
    on: Annotated[Split, "Whose histories to label."] = "test",
    max_users: flags.MaxUsers = None,
    seed: flags.Seed = 0,
    title_length: Annotated[
        int, Field(ge=1, le=1000), "Cut each title to this many characters."
    ] = Llm.title_length,
    max_tokens: Annotated[
        int | None, Field(ge=1, le=100_000), "Per answer. Default: what a list needs."
    ] = None,
    timeout: Annotated[
        float, Field(gt=0, le=3600), "Seconds that the endpoint may stay silent."
    ] = Llm.timeout,
    retries: Annotated[int, Field(ge=0, le=10), "Further tries of a failed request."] = Llm.retries,
    concurrency: Annotated[
        int, Field(ge=1, le=256), "Questions that each actor asks at once."
    ] = Llm.concurrency,
    executor: flags.Actors,
) -> dict[str, Any]:
    """Label each history's key interactions, with a language model or by the backbone's scores."""
    return label_key_interactions(**locals())
