"""What each worker runs: read the dataset, train with checkpoints, and save the model."""

from contextlib import ExitStack
from dataclasses import asdict
from time import monotonic
from typing import Any

import numpy as np
import torch

from tta4sr import storage
from tta4sr.backbones.catalogue import Catalogue
from tta4sr.core.sequences import PAD
from tta4sr.data.dataset import Dataset, Through
from tta4sr.data.protocol import Requests
from tta4sr.errors import InputError
from tta4sr.training.job import Recipe, Status, TrainingJob, best, write_curve
from tta4sr.training.loop import Trainer

VALIDATION_USERS = 50_000  # more would cost time and not change the choice of epoch
SECONDS_BETWEEN_REPORTS = 1


def trainer_for(
    dataset: Dataset,
    recipe: Recipe,
    device: torch.device | str = "cpu",
    through: Through = "training",
) -> Trainer:
    histories, ids = dataset.training(through), dataset.items["item_id"].combine_chunks()
    counts = np.bincount(histories.values, minlength=len(ids))
    # A replay dataset also holds rare and future items, which the model must not know.
    is_known = (counts > 0) | (not dataset.protocol.is_replay)
    numbers = np.where(is_known, is_known.cumsum() - 1, PAD)
    validation = _validation(dataset).translate(numbers) if through == "training" else None
    catalogue = Catalogue(ids.filter(is_known), counts[is_known])
    return Trainer(recipe, catalogue, histories.translate(numbers), validation, device)


def _validation(dataset: Dataset) -> Requests:
    """Under replay only the first half, since a sweep confirms its choice on the second."""
    cases = dataset.requests("validation", 0, dataset.searched_requests())
    if len(cases) <= VALIDATION_USERS:
        return cases
    return cases.take(np.random.default_rng(0).choice(len(cases), VALIDATION_USERS, replace=False))


def run(job: TrainingJob, device: torch.device | str = "cpu", threads: int | None = None) -> None:
    """Go on from the job's checkpoint, if it has one. Only the first worker writes."""
    with ExitStack() as restore:
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads or torch.get_num_threads())
        gpus = range(torch.cuda.device_count()) if torch.device(device).type == "cuda" else ()
        restore.enter_context(torch.random.fork_rng(gpus))
        restore.callback(torch.set_flush_denormal, bool(torch.tensor(1e-40) * 2 == 0))
        torch.set_flush_denormal(True)  # Adam's moments for rare items decay into slow denormals
        _train(job, device)


def _train(job: TrainingJob, device: torch.device | str) -> None:
    dataset = Dataset.open(job.dataset)
    if job.fingerprint not in (None, dataset.fingerprint):
        raise InputError(f"dataset {job.dataset} was replaced during the run; start again")
    # All of the dataset is read now, because it may be replaced while the model trains.
    trainer = trainer_for(dataset, job.recipe, device, job.through)
    trained_on = _describe_dataset(dataset, job.through)
    dataset.check_unchanged()
    if storage.exists(job.checkpoint):
        trainer.restore(job.checkpoint)
    while not trainer.finished:
        if trainer.group.rank:
            trainer.run_epoch()
        else:
            _run_epoch_and_save(trainer, job)
    if not trainer.group.rank:
        Status(trainer.curve).write(job)
        write_curve(job.out, trainer.curve)
        trainer.best.save(job.out, trained_on | _outcome(trainer))


def _run_epoch_and_save(trainer: Trainer, job: TrainingJob) -> None:
    started = reported = monotonic()
    Status(trainer.curve).write(job)

    def report(share: float) -> None:
        nonlocal reported
        if monotonic() - reported > SECONDS_BETWEEN_REPORTS:
            reported = monotonic()
            Status(trainer.curve, share, reported - started).write(job)

    trainer.run_epoch(report)
    trainer.save(job.checkpoint)


def _describe_dataset(dataset: Dataset, through: Through) -> dict[str, Any]:
    return {
        "source": "train",
        "dataset": dataset.fingerprint,
        "training_rows": dataset.training_fingerprint(through),
        "until": dataset.training_end(through),
        "through": through,
        "options": dataset.manifest["options"],
    }


def _outcome(trainer: Trainer) -> dict[str, Any]:
    chosen = best(trainer.curve) or trainer.curve[-1]  # without validation, the last epoch
    return {
        "keep_seen": bool(trainer.recipe.keep_seen),
        "recipe": asdict(trainer.recipe),
        "workers": trainer.group.size,
        "epochs": len(trainer.curve),
        "best_epoch": chosen.epoch,
        "validation_ndcg_at_10": chosen.ndcg_at_10,
    }
