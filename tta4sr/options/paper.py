"""The options of the commands that repeat the paper's experiments."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from tta4sr import limits
from tta4sr.backbones import BACKBONES
from tta4sr.data import paper
from tta4sr.data.protocol import Split
from tta4sr.errors import InputError, unknown
from tta4sr.options import (
    ActorFlags,
    DatasetFlag,
    Location,
    Locations,
    MaxUsers,
    OneOrMore,
    Positive,
    Seed,
    Texts,
)
from tta4sr.paper.key_interactions.llm import Llm, check_llm


class KeysOptions(ActorFlags):
    """Label each history's key interactions, with a language model or by the backbone's scores."""

    dataset: DatasetFlag
    out: Annotated[Location, "The folder for the labels and cached answers."]
    model: Annotated[Location | None, "Select by what moves this model's scores most."] = None
    llm: Annotated[
        Location | None, "Ask this model: its name at --endpoint, or else on Hugging Face."
    ] = None
    endpoint: Annotated[
        str | None,
        "An OpenAI-compatible base URL. Its key comes from TTA4SR_ENDPOINT_KEY, or for OpenAI's "
        "own from OPENAI_API_KEY.",
    ] = None
    on: Annotated[Split, "Whose histories to label."] = "test"
    max_users: MaxUsers = None
    seed: Seed = 0
    title_length: Annotated[
        int, Field(ge=1, le=1000), "Cut each title to this many characters."
    ] = Llm.title_length
    max_tokens: Annotated[
        int | None, Field(ge=1, le=100_000), "Per answer of --endpoint. Default: what a list needs."
    ] = None
    timeout: Annotated[
        float, Field(gt=0, le=3600), "Seconds that the endpoint may stay silent."
    ] = Llm.timeout
    retries: Annotated[int, Field(ge=0, le=10), "Further tries of a failed request."] = Llm.retries
    concurrency: Annotated[int, Field(ge=1, le=256), "Questions that each actor asks at once."] = (
        Llm.concurrency
    )

    def check(self) -> None:
        if bool(self.model) == bool(self.llm):
            raise InputError("give either --model or --llm")
        check_llm(self.llm, self.endpoint)


class ReproduceOptions(ActorFlags):
    """Measure the paper's tables, and print our figures beside the paper's.

    Finished work is reused, so the same command goes on after an interruption.
    """

    positional = "table"

    table: Annotated[
        Sequence[str | int], OneOrMore, Field(min_length=1), "1 to 10, figure-6, or all."
    ]
    out: Annotated[Location, "The folder for the tables and all their work."]
    dataset: Annotated[Locations, "beauty, sports, home, yelp or a folder. May repeat."] = (
        "beauty",
    )
    backbone: Annotated[Texts, "Run only this backbone's rows. May repeat."] = ()
    recipes: Annotated[Location, "How to train what is missing: full, short or a YAML file."] = (
        "full"
    )
    released: Annotated[bool, "Use the authors' SASRec and GRU4Rec weights, or train them."] = True
    seeds: Annotated[int, Field(ge=1, le=limits.SEEDS), "Seeds of TTA."] = 5
    tune_users: Annotated[Positive | None, "Choose settings on this many validation users."] = None
    llm: Annotated[Location | None, "For Table 4, as in `tta4sr keys`."] = None
    endpoint: Annotated[str | None, "The server of --llm."] = None
    titles: Annotated[Location | None, "Item titles for --llm; the paper's files have none."] = None
    dry_run: Annotated[bool, "Only list the work that is left."] = False
    report_only: Annotated[
        bool, "Run nothing; write the tables from the work under these options."
    ] = False

    def check(self) -> None:
        for name in set(self.backbone) - BACKBONES.keys():
            raise unknown("backbone", name, BACKBONES)
        if not (self.llm or self.endpoint):
            return
        # A local model's library need not be installed for a run that asks nothing.
        if self.endpoint or not (self.dry_run or self.report_only):
            check_llm(self.llm, self.endpoint)
        if any(map(paper.is_dataset, self.dataset)) and not self.titles:
            raise InputError("--llm needs --titles, since the paper's files hold only item numbers")
        if self.titles and len(self.dataset) > 1:
            raise InputError("--titles fits one dataset; run each --dataset on its own")
