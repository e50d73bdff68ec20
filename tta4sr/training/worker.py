"""One worker's whole part of a run: from a DATASET, through checkpoints, to a MODEL."""

from contextlib import ExitStack
from dataclasses import asdict
from time import monotonic
from typing import Any

import numpy as np
import torch

from tta4sr import storage
from tta4sr.backbones.card import CURVE, Catalogue
from tta4sr.data.dataset import Dataset
from tta4sr.training import checkpoint
from tta4sr.training.curve import best
from tta4sr.training.job import Job, Status
from tta4sr.training.loop import Trainer
from tta4sr.training.recipe import Recipe

VALIDATION_USERS = 50_000  # more would cost time and not change the choice of epoch
SECONDS_BETWEEN_REPORTS = 1


def trainer_for(dataset: Dataset, recipe: Recipe, device: torch.device | str = "cpu") -> Trainer:
    histories, validation = dataset.training(), dataset.cases("validation")
    if len(validation) > VALIDATION_USERS:
        rows = np.random.default_rng(0).choice(len(validation), VALIDATION_USERS, replace=False)
        validation = validation.take(rows)
    ids = dataset.items["item_id"].combine_chunks()
    catalogue = Catalogue(ids, np.bincount(histories.values, minlength=len(ids)))
    return Trainer(recipe, catalogue, histories, validation, device)


def run(job: Job, device: torch.device | str = "cpu", threads: int | None = None) -> None:
    """Go on from the job's checkpoint, if it has one. Only the first worker writes."""
    with ExitStack() as restore:
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads or torch.get_num_threads())
        restore.callback(torch.set_flush_denormal, False)
        torch.set_flush_denormal(True)  # Adam's moments for rare items decay into slow denormals
        _train(job, device)


def _train(job: Job, device: torch.device | str) -> None:
    dataset = Dataset.open(job.dataset)
    trainer = trainer_for(dataset, job.recipe, device)
    if storage.exists(job.checkpoint):
        checkpoint.restore(trainer, job.checkpoint)
    while not trainer.finished:
        if trainer.team.rank:
            trainer.run_epoch()
        else:
            _lead_epoch(trainer, job)
    if not trainer.team.rank:
        Status(trainer.curve).write(job)
        storage.write_json(
            storage.join(job.out, CURVE), {"epochs": list(map(asdict, trainer.curve))}
        )
        trainer.best.save(job.out, _trained_on(dataset, trainer))


def _lead_epoch(trainer: Trainer, job: Job) -> None:
    started = reported = monotonic()
    Status(trainer.curve).write(job)

    def report(share: float) -> None:
        nonlocal reported
        if monotonic() - reported > SECONDS_BETWEEN_REPORTS:
            reported = monotonic()
            Status(trainer.curve, share, reported - started).write(job)

    trainer.run_epoch(report)
    checkpoint.save(trainer, job.checkpoint)


def _trained_on(dataset: Dataset, trainer: Trainer) -> dict[str, Any]:
    chosen = best(trainer.curve)
    assert chosen is not None  # the last epoch is always validated
    return {
        "source": "train",
        "dataset": dataset.fingerprint,
        "training_rows": dataset.training_fingerprint(),
        "until": dataset.training_end(),
        "options": dataset.manifest["options"],
        "recipe": asdict(trainer.recipe),
        "workers": trainer.team.size,
        "epochs": len(trainer.curve),
        "best_epoch": chosen.epoch,
        "validation_ndcg_at_10": chosen.ndcg_at_10,
    }
