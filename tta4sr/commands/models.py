"""The commands that make a MODEL folder."""

from typing import Annotated, Any

from pydantic import Field

from tta4sr import limits
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.interface import Padding
from tta4sr.commands import flags
from tta4sr.commands.decorator import command
from tta4sr.commands.flags import Location, NotNegative, Positive, Text, Texts
from tta4sr.commands.in_memory import OR_IDS
from tta4sr.data.dataset import Through
from tta4sr.errors import InputError
from tta4sr.execution import executor_for
from tta4sr.training.recipe import AugmentName, HistoryName, LossName, Recipe
from tta4sr.workflows import models
from tta4sr.workflows.train import run_training

Count = Annotated[int, Field(ge=1, le=limits.TRAINING_COUNT)]


@command
def import_model(
    checkpoint: Annotated[Location, "A weights or .onnx file, or a name like sasrec-beauty."],
    *,
    dataset: flags.Dataset,
    out: Annotated[Location, "The MODEL folder to write."],
    heads: Annotated[Positive | None, "Attention heads of a SASRec .pt file.  [default: 2]"] = None,
    window: Annotated[
        int | None,
        Field(ge=1, le=limits.HISTORY_LENGTH),
        "The latest items that an opaque model or a GRU4Rec .pt file reads.  [default: 50]",
    ] = None,
    padding: Annotated[
        Padding | None, "Where an opaque model wants a history padded.  [default: left]"
    ] = None,
    backbone: Annotated[
        str | None,
        Field(min_length=1),
        "Your tta4sr.Backbone or tta4sr.ScoresOnly, as module:Class.",
    ] = None,
    argument: Annotated[
        Texts, "NAME=VALUE for its constructor; VALUE is JSON or text. Repeatable."
    ] = (),
    item_ids: Annotated[
        Location | None, OR_IDS, "The model's item ids, one a line, in its own order."
    ] = None,
    verify: Annotated[
        Location | None, "Top-k lists from the original system, as JSON Lines."
    ] = None,
    trained_until: Annotated[
        Text,
        "The date at which the model's training data ends. A dataset with times needs this "
        "or --targets-unseen.",
    ] = None,
    targets_unseen: Annotated[
        bool, "The model has not trained on the events that this dataset holds out."
    ] = False,
    force: Annotated[bool, "Import weights that fail the checks."] = False,
) -> dict[str, Any]:
    """Turn a trained model's checkpoint into a MODEL folder."""
    return models.import_model(**locals())


@command
def train(
    *,
    dataset: flags.Dataset,
    out: Annotated[Location, "The folder for the model."],
    backbone: Annotated[str, f"{', '.join(BACKBONES)}."] = Recipe.backbone,
    loss: Annotated[
        LossName, "Full cross-entropy, sampled softmax, or the paper's BCE."
    ] = Recipe.loss,
    negatives: Annotated[
        Count, "Uniform items per step of the sampled softmax."
    ] = Recipe.negatives,
    augment: Annotated[AugmentName, "A training-time augmentation."] = Recipe.augment,
    augment_ratio: Annotated[
        float, Field(gt=0, lt=1), "The operators' ratio in cmr and cmrsi."
    ] = Recipe.augment_ratio,
    augment_length: Annotated[
        int, Field(ge=2, le=limits.WINDOW), "Items per run in windows."
    ] = Recipe.augment_length,
    history: Annotated[
        HistoryName, "Train on all of a long history, or on its latest window."
    ] = Recipe.history,
    epochs: Annotated[
        Count | None, f"The most passes over the data. Default: {Recipe.epochs}."
    ] = None,
    patience: Annotated[
        NotNegative, "Stop after this many epochs with no better validation; 0: never."
    ] = Recipe.patience,
    validate_every: Annotated[Count, "Epochs between validations."] = Recipe.validate_every,
    keep_seen: Annotated[
        bool | None,
        "Let items of the history be candidates. Default: if 5% of validation targets are repeats.",
    ] = None,
    learning_rate: Annotated[float, Field(gt=0, le=1), "Adam's."] = Recipe.learning_rate,
    batch_size: Annotated[
        Count | None, "Sequences per step, over all workers. Default: by the data."
    ] = None,
    average: Annotated[
        float, Field(ge=0), "Average the weights over about this many epochs; 0: don't."
    ] = Recipe.average,
    width: Annotated[
        int | None, Field(ge=2, le=limits.WIDTH, multiple_of=2), "Default: 64."
    ] = None,
    window: Annotated[
        int | None, Field(ge=1, le=limits.WINDOW), "Latest items read. Default: 50."
    ] = None,
    depth: Annotated[
        int | None, Field(ge=1, le=limits.DEPTH), "Layers. Default: the backbone's."
    ] = None,
    dropout: Annotated[float | None, Field(ge=0, le=0.99), "Default: the backbone's."] = None,
    through: Annotated[
        Through, "validation: also learn from that period, for exactly --epochs, which it needs."
    ] = "training",
    seed: flags.Seed = Recipe.seed,
    workers: Annotated[
        NotNegative, "Each gets a GPU where there are GPUs. 0: here, without Ray."
    ] = 1,
    threads: Annotated[Count | None, "CPUs per worker. Default: its share, up to 8."] = None,
    force: flags.Discard = False,
) -> dict[str, Any]:
    """Train a backbone, and keep the epoch that does best on validation.

    After an interruption, the same command goes on from the last whole epoch.
    """
    if epochs is None and through == "validation":
        raise InputError(
            "--through validation leaves no targets to stop the run by; give --epochs, such as "
            "the epoch that `train` kept without it"
        )
    epochs = epochs or Recipe.epochs
    recipe = Recipe.of(locals())
    return run_training(dataset, out, recipe, executor_for(workers), threads, through, force)
