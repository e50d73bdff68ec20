"""`tta4sr train`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from tta4sr import __version__, limits, storage
from tta4sr.backbones import BACKBONES
from tta4sr.backbones.card import FORMAT
from tta4sr.commands import console, named, running
from tta4sr.commands.arguments import DatasetArgument, Location, Seed, command
from tta4sr.commands.log_run import report
from tta4sr.commands.log_training import TrainingRun
from tta4sr.commands.watch_training import watch
from tta4sr.data.dataset import Dataset
from tta4sr.errors import InputError, unknown
from tta4sr.training.job import Job, Status
from tta4sr.training.recipe import AugmentName, HistoryName, LossName, Recipe

if TYPE_CHECKING:
    from tta4sr.tracking import Tracker

LARGE_CATALOGUE = 100_000
Count = Annotated[int, Field(ge=1, le=limits.TRAINING_COUNT)]


@command
def train(
    *,
    dataset: DatasetArgument,
    out: Annotated[Location, Field(description="The folder for the model.")],
    backbone: Annotated[str, Field(description=f"{', '.join(BACKBONES)}.")] = Recipe.backbone,
    loss: Annotated[
        LossName, Field(description="Full cross-entropy, sampled softmax, or the paper's BCE.")
    ] = Recipe.loss,
    negatives: Annotated[
        Count, Field(description="Uniform items per step of the sampled softmax.")
    ] = Recipe.negatives,
    augment: Annotated[
        AugmentName, Field(description="A training-time augmentation.")
    ] = Recipe.augment,
    augment_ratio: Annotated[
        float, Field(gt=0, lt=1, description="The operators' ratio in cmr and cmrsi.")
    ] = Recipe.augment_ratio,
    augment_length: Annotated[
        int, Field(ge=2, le=limits.WINDOW, description="Items per run in windows.")
    ] = Recipe.augment_length,
    history: Annotated[
        HistoryName, Field(description="Train on all of a long history, or on its latest window.")
    ] = Recipe.history,
    epochs: Annotated[Count, Field(description="The most passes over the data.")] = Recipe.epochs,
    patience: Annotated[
        int,
        Field(ge=0, description="Stop after this many epochs with no better validation; 0: never."),
    ] = Recipe.patience,
    validate_every: Annotated[
        Count, Field(description="Epochs between validations.")
    ] = Recipe.validate_every,
    keep_seen: Annotated[
        bool, Field(description="Let validation rank items of the history.")
    ] = Recipe.keep_seen,
    learning_rate: Annotated[float, Field(gt=0, le=1, description="Adam's.")] = (
        Recipe.learning_rate
    ),
    batch_size: Annotated[
        Count | None,
        Field(description="Sequences per step, over all workers. Default: by the data."),
    ] = None,
    average: Annotated[
        float, Field(ge=0, description="Average the weights over about this many epochs; 0: don't.")
    ] = Recipe.average,
    width: Annotated[
        int | None, Field(ge=2, le=limits.WIDTH, multiple_of=2, description="Default: 64.")
    ] = None,
    window: Annotated[
        int | None, Field(ge=1, le=limits.WINDOW, description="Latest items read. Default: 50.")
    ] = None,
    depth: Annotated[
        int | None, Field(ge=1, le=limits.DEPTH, description="Layers. Default: the backbone's.")
    ] = None,
    dropout: Annotated[
        float | None, Field(ge=0, le=0.99, description="Default: the backbone's.")
    ] = None,
    seed: Seed = Recipe.seed,
    workers: Annotated[
        int, Field(ge=0, description="Each gets a GPU where there are GPUs. 0: here, without Ray.")
    ] = 1,
    threads: Annotated[
        Count | None, Field(description="CPUs per worker. Default: its share, up to 8.")
    ] = None,
) -> dict[str, Any]:
    """Train a backbone, and keep the epoch that does best on validation.

    After an interruption, the same command goes on from the last whole epoch.
    """
    if backbone not in BACKBONES:
        raise unknown("backbone", backbone, BACKBONES)
    if backbone == "nextitnet" and dropout is not None:
        raise InputError("nextitnet has no dropout; leave out --dropout")
    sizes = {"width": width, "window": window, "depth": depth, "dropout": dropout}
    recipe = Recipe(
        backbone=backbone,
        sizes={name: value for name, value in sizes.items() if value is not None},
        loss=loss,
        negatives=negatives,
        augment=augment,
        augment_ratio=augment_ratio,
        augment_length=augment_length,
        history=history,
        learning_rate=learning_rate,
        batch_size=batch_size,
        average=average,
        epochs=epochs,
        patience=patience,
        validate_every=validate_every,
        keep_seen=keep_seen,
        seed=seed,
    )
    out = storage.resolve_output(out)
    storage.check_destination(out, FORMAT)
    data = named.open_dataset(dataset)
    _check_data(data, recipe)
    tracker = _run(data, recipe, out, workers, threads)
    manifest = storage.read_manifest(out, FORMAT)
    result = manifest["trained_on"]
    console.say(
        f"Kept epoch {result['best_epoch']} of {result['epochs']}: "
        f"validation N@10 {result['validation_ndcg_at_10']:.4f}\nModel: {out}"
    )
    report(tracker, out)
    return manifest


def _check_data(data: Dataset, recipe: Recipe) -> None:
    if not data.manifest["cases"]["validation"]:
        raise InputError(
            f"{data.location} has no validation targets; prepare it with another split"
        )
    if data.read(["validation_start"])["validation_start"].to_numpy().max() < 2:
        raise InputError(
            f"no user of {data.location} has two training events, so there is nothing to learn; "
            "prepare a log with longer histories"
        )
    if recipe.loss == "ce" and (items := data.manifest["items"]) > LARGE_CATALOGUE:
        console.warn(f"every step scores all {items:,} items; --loss sampled is much faster")


def _run(data: Dataset, recipe: Recipe, out: str, workers: int, threads: int | None) -> "Tracker":
    # The number of workers changes the dropout masks, so it is part of what a run is.
    key = storage.digest([__version__, data.fingerprint, asdict(recipe), max(workers, 1)])
    params = {"workers": workers, "dataset": data.location, "dataset_fingerprint": data.fingerprint}
    with ExitStack() as stack:
        # The cluster comes first: a request that it refuses must not cost an earlier checkpoint.
        stack.enter_context(running.cluster(stack.enter_context(TemporaryDirectory()), workers))
        fit, where = _on_ray(workers, threads) if workers else _in_process(threads)
        staging = stack.enter_context(storage.publishing(out, FORMAT, key))
        stack.enter_context(running.cluster(storage.join(staging.folder, "logs"), workers))
        job = Job(data.location, recipe, staging.work, staging.folder)
        console.say(f"Training {recipe.backbone}: {where}")
        if done := len(Status.read(job).curve):
            console.say(f"Resuming after epoch {done}")
        return watch(job, lambda: fit(job), lambda: TrainingRun(out, recipe, params))


def _on_ray(workers: int, threads: int | None) -> tuple[Callable[[Job], None], str]:
    from tta4sr.cluster import training

    placement = training.place_workers(workers, threads)
    device = "a GPU" if placement.gpus else f"{placement.threads} CPU thread(s)"
    return partial(training.fit, placement=placement), f"{workers} worker(s), each with {device}"


def _in_process(threads: int | None) -> tuple[Callable[[Job], None], str]:
    from tta4sr.inference.devices import best_device
    from tta4sr.training import worker

    device = best_device()
    return partial(worker.run, device=device, threads=threads), f"in this process, on {device}"
