"""The options of the commands that make a dataset or a model."""

from typing import Annotated

from pydantic import Field

from tta4sr import limits
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.card import Padding, Variant
from tta4sr.data.dataset import Through
from tta4sr.data.split import DatasetOptions, SplitRule
from tta4sr.errors import InputError, unknown
from tta4sr.ingest.dates import parse_date_flag
from tta4sr.ingest.options import LogOptions, Ties
from tta4sr.options import (
    DatasetFlag,
    Discard,
    InMemory,
    Location,
    Names,
    NotNegative,
    Options,
    Positive,
    ReadingFlags,
    Seed,
    Text,
    Texts,
)
from tta4sr.training.job import AugmentName, HistoryName, LossName, Recipe

Count = Annotated[int, Field(ge=1, le=limits.TRAINING_COUNT)]


class PrepareOptions(ReadingFlags):
    """Turn a log into a dataset: ordered, filtered to its k-core, and split."""

    positional = "log"

    log: Annotated[
        Location,
        InMemory.FRAME,
        "A file, a folder or a quoted glob; or beauty, sports, home or yelp.",
    ]
    out: Annotated[Location, "The dataset folder to write."]
    target_kind: Annotated[
        Names, "Predict only events of this kind; the others stay in histories. May repeat."
    ] = ()
    ties: Annotated[Ties, "Order events with equal times by a seeded hash, or as in the file."] = (
        "shuffle"
    )
    keep_repeats: Annotated[
        bool, "Keep every event of a user with an item, not only the first."
    ] = False
    keep_reloads: Annotated[
        bool, "Also predict events that repeat the user's previous one within five minutes."
    ] = False
    min_count: Annotated[
        int, Field(ge=1, lt=2**31), "The events that every user and item must have."
    ] = 5
    split: Annotated[
        SplitRule | None,
        "Hold out each user's last events, or their first after a date; or replay every event. "
        "Default: replay if the log has times, else last.",
    ] = None
    validation_from: Annotated[Text, "The date that starts validation; by default at 80%."] = None
    test_from: Annotated[Text, "The date that starts the test; by default at 90%."] = None
    titles: Annotated[
        Location | None,
        InMemory.FRAME,
        "The table of items: ids, titles, descriptions and categories.",
    ] = None
    seed: Seed = 0

    @property
    def log_options(self) -> LogOptions:
        ordering = self.model_dump(include={"ties", "keep_repeats", "seed"})
        return LogOptions(**self.reading, **ordering, target_kind=tuple(self.target_kind))

    @property
    def dataset_options(self) -> DatasetOptions:
        return DatasetOptions(
            min_count=self.min_count,
            split=self.split,
            validation_from=parse_date_flag(self.validation_from, "--validation-from"),
            test_from=parse_date_flag(self.test_from, "--test-from"),
            titles=self.titles,
            keep_reloads=self.keep_reloads,
        )

    def check(self) -> None:
        _ = self.log_options, self.dataset_options  # each checks itself


class ImportOptions(Options):
    """Turn a trained model's checkpoint into a MODEL folder."""

    positional = "checkpoint"

    checkpoint: Annotated[Location, "A weights or .onnx file, or a name like sasrec-beauty."]
    dataset: DatasetFlag
    out: Annotated[Location, "The MODEL folder to write."]
    heads: Annotated[
        Positive | None,
        "Attention heads of a SASRec .pt file.  [default: 2, or found for pmixer's]",
    ] = None
    variant: Annotated[
        Variant | None, "Which version of pmixer/SASRec.pytorch trained it.  [default: found]"
    ] = None
    window: Annotated[
        int | None,
        Field(ge=1, le=limits.HISTORY_LENGTH),
        "The latest items that an opaque model or a GRU4Rec .pt file reads.  [default: 50]",
    ] = None
    padding: Annotated[
        Padding | None, "Where an opaque model wants a history padded.  [default: left]"
    ] = None
    backbone: Annotated[
        str | None,
        Field(min_length=1),
        "Your tta4sr.Backbone or tta4sr.ScoresOnly, as module:Class.",
    ] = None
    argument: Annotated[
        Texts, "NAME=VALUE for its constructor; VALUE is JSON or text. Repeatable."
    ] = ()
    item_ids: Annotated[
        Location | None,
        InMemory.IDS,
        "The model's item ids: one a line, or a JSON, Parquet or CSV map.",
    ] = None
    verify: Annotated[Location | None, "Top-k lists from the original system, as JSON Lines."] = (
        None
    )
    trained_until: Annotated[
        Text,
        "The date at which the model's training data ends. A dataset with times needs this "
        "or --targets-unseen.",
    ] = None
    targets_unseen: Annotated[
        bool, "The model has not trained on the events that this dataset holds out."
    ] = False
    force: Annotated[bool, "Import weights that fail the checks."] = False

    @property
    def is_onnx(self) -> bool:
        return self.checkpoint.lower().endswith(".onnx")

    def check(self) -> None:
        names_a_class = bool(self.backbone or self.argument)
        if self.is_onnx:
            if names_a_class or not self.item_ids:
                raise InputError(
                    "an ONNX model needs --item-ids, and takes no --backbone or --argument"
                )
        elif (names_a_class or self.item_ids) and not (self.backbone and self.item_ids):
            raise InputError("a model of your own needs both --backbone and --item-ids")
        if self.targets_unseen and self.trained_until is not None:
            raise InputError("give --trained-until or --targets-unseen, but not both")


class TrainOptions(Options):
    """Train a backbone, and keep the epoch that does best on validation.

    After an interruption, the same command goes on from the last whole epoch.
    """

    dataset: DatasetFlag
    out: Annotated[Location, "The folder for the model."]
    backbone: Annotated[str, f"{', '.join(BACKBONES)}."] = Recipe.backbone
    loss: Annotated[LossName, "Full cross-entropy, sampled softmax, or the paper's BCE."] = (
        Recipe.loss
    )
    negatives: Annotated[Count, "Uniform items per step of the sampled softmax."] = Recipe.negatives
    augment: Annotated[AugmentName, "A training-time augmentation."] = Recipe.augment
    augment_ratio: Annotated[float, Field(gt=0, lt=1), "The operators' ratio in cmr and cmrsi."] = (
        Recipe.augment_ratio
    )
    augment_length: Annotated[int, Field(ge=2, le=limits.WINDOW), "Items per run in windows."] = (
        Recipe.augment_length
    )
    history: Annotated[HistoryName, "Train on all of a long history, or on its latest window."] = (
        Recipe.history
    )
    epochs: Annotated[Count | None, f"The most passes over the data. Default: {Recipe.epochs}."] = (
        None
    )
    patience: Annotated[
        NotNegative, "Stop after this many epochs with no better validation; 0: never."
    ] = Recipe.patience
    validate_every: Annotated[Count, "Epochs between validations."] = Recipe.validate_every
    keep_seen: Annotated[
        bool | None,
        "Let items of the history be candidates. Default: if 5% of validation targets are repeats.",
    ] = None
    learning_rate: Annotated[float, Field(gt=0, le=1), "Adam's."] = Recipe.learning_rate
    batch_size: Annotated[
        Count | None, "Sequences per step, over all workers. Default: by the data."
    ] = None
    average: Annotated[
        float, Field(ge=0), "Average the weights over about this many epochs; 0: don't."
    ] = Recipe.average
    width: Annotated[int | None, Field(ge=2, le=limits.WIDTH, multiple_of=2), "Default: 64."] = None
    window: Annotated[
        int | None, Field(ge=1, le=limits.WINDOW), "Latest items read. Default: 50."
    ] = None
    depth: Annotated[
        int | None, Field(ge=1, le=limits.DEPTH), "Layers. Default: the backbone's."
    ] = None
    dropout: Annotated[float | None, Field(ge=0, le=0.99), "Default: the backbone's."] = None
    through: Annotated[
        Through, "validation: also learn from that period, for exactly --epochs, which it needs."
    ] = "training"
    seed: Seed = Recipe.seed
    workers: Annotated[
        NotNegative, "Each gets a GPU where there are GPUs. 0: here, without Ray."
    ] = 1
    threads: Annotated[Count | None, "CPUs per worker. Default: its share, up to 8."] = None
    force: Discard = False

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.model_dump() | {"epochs": self.epochs or Recipe.epochs})

    def check(self) -> None:
        if self.epochs is None and self.through == "validation":
            raise InputError(
                "--through validation leaves no targets to stop the run by; give --epochs, such as "
                "the epoch that `train` kept without it"
            )
        if self.backbone not in BACKBONES:
            raise unknown("backbone", self.backbone, BACKBONES)
        if self.backbone == "nextitnet" and self.dropout is not None:
            raise InputError("nextitnet has no dropout; leave out --dropout")


class DemoOptions(Options):
    """Train a model on a synthetic log, and sweep the paper's operators. It needs no data."""

    out: Annotated[Location, "The folder for all that it makes."] = "runs/demo"
