"""A whole run in this process, without Ray."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.training.support import SMALL, dataset_of, planted_rows, random_rows, trainer_on
from tta4sr import InputError
from tta4sr.backbones.model import Model
from tta4sr.data.dataset import Dataset
from tta4sr.inference.engine import Engine
from tta4sr.training import worker
from tta4sr.training.job import Point, Recipe, Status, TrainingJob, last_epoch
from tta4sr.training.loop import Trainer
from tta4sr.workflows.train import describe


def job_in(folder, dataset, **recipe):
    recipe = Recipe(**{"sizes": SMALL, "epochs": 3} | recipe)
    return TrainingJob(dataset, recipe, str(folder / "work"), str(folder / "model"))


def weights(job):
    return Path(job.out, "weights.safetensors").read_bytes()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return dataset_of(random_rows(60), tmp_path_factory.mktemp("run") / "data")


@pytest.mark.parametrize(
    "recipe", [{}, {"loss": "bce", "augment": "cmrsi", "backbone": "gru4rec", "average": 0}]
)
def test_a_resumed_run_equals_the_uninterrupted_one(dataset, tmp_path, monkeypatch, recipe):
    whole, broken = (job_in(tmp_path / name, dataset, **recipe) for name in "ab")
    worker.run(whole)
    save, epochs = Trainer.save, []

    def die_once_in_epoch_two(trainer, location):
        epochs.append(len(trainer.curve))
        if len(epochs) == 2:
            raise KeyboardInterrupt
        save(trainer, location)

    monkeypatch.setattr(Trainer, "save", die_once_in_epoch_two)
    with pytest.raises(KeyboardInterrupt):
        worker.run(broken)
    worker.run(broken)
    assert epochs == [1, 2, 2, 3]
    assert weights(broken) == weights(whole)
    assert len({tuple(p.loss for p in Status.read(job).curve) for job in (whole, broken)}) == 1


def test_a_dataset_replaced_in_mid_run_is_not_what_the_model_records(tmp_path, monkeypatch):
    job = job_in(tmp_path, dataset_of(random_rows(60), tmp_path / "data"), epochs=1)
    original = Dataset.open(job.dataset)
    expected = original.fingerprint, original.training_fingerprint()
    monkeypatch.setattr(
        Trainer, "save", lambda *_: dataset_of(random_rows(60, seed=1), tmp_path / "data")
    )
    worker.run(job)
    facts = json.loads(Path(job.out, "model.json").read_text())["trained_on"]
    assert (facts["dataset"], facts["training_rows"]) == expected


def test_a_restarted_worker_refuses_a_dataset_that_was_replaced(dataset, tmp_path):
    with pytest.raises(InputError, match="was replaced during the run"):
        worker.run(replace(job_in(tmp_path, dataset), fingerprint="of the earlier one"))


def test_the_seed_decides_the_model(dataset, tmp_path):
    jobs = [job_in(tmp_path / str(seed), dataset, seed=seed, epochs=1) for seed in (0, 1)]
    for job in jobs:
        worker.run(job)
    assert weights(jobs[0]) != weights(jobs[1])


def test_test_targets_have_no_say(dataset, tmp_path):
    rows = [[*row[:-1], 0] for row in random_rows(60)]
    jobs = job_in(tmp_path / "a", dataset), job_in(tmp_path / "b", dataset_of(rows, tmp_path / "d"))
    for job in jobs:
        worker.run(job)
    assert weights(jobs[0]) == weights(jobs[1])


def test_the_model_is_the_best_epoch_and_says_so(dataset, tmp_path):
    job = job_in(tmp_path, dataset, epochs=50, patience=2, learning_rate=0.02)
    worker.run(job)
    figures = [point.ndcg_at_10 for point in Status.read(job).curve]
    facts = json.loads(Path(job.out, "model.json").read_text())["trained_on"]
    assert facts["best_epoch"] == np.argmax(figures) + 1 == facts["epochs"] - 2
    data, model = Dataset.open(dataset), Model.load(job.out)
    cases = data.requests("validation")
    ranks = Engine(model).ranks(cases.histories, cases.targets)
    ndcg = np.mean([1 / np.log2(rank + 1.0) if rank <= 10 else 0 for rank in ranks])
    assert ndcg == pytest.approx(max(figures)) == facts["validation_ndcg_at_10"]
    assert (facts["source"], facts["dataset"], facts["until"]) == ("train", data.fingerprint, None)
    assert model.catalogue.counts.sum() == data.manifest["interactions"] - 2 * data.users


def test_the_last_epoch_is_validated_whatever_the_interval():
    trainer = trainer_on(planted_rows(10), epochs=3, validate_every=2)
    while not trainer.finished:
        trainer.run_epoch()
    assert [point.ndcg_at_10 is not None for point in trainer.curve] == [False, True, True]


@pytest.mark.parametrize(
    ("figures", "options", "end"),
    [
        ([], {"patience": 5}, 6),
        ([0.1, 0.3, 0.3], {"patience": 2}, 4),
        ([0.1], {"patience": 0}, 200),
        ([0.1, 0.2], {"patience": 5, "epochs": 3}, 3),
        ([None, None, 0.2], {"patience": 4, "validate_every": 3}, 9),
        ([None], {"patience": 1, "validate_every": 10}, 20),
    ],
)
def test_early_stopping(figures, options, end):
    curve = [Point(epoch, 1.0, figure, 1.0) for epoch, figure in enumerate(figures, 1)]
    assert last_epoch(curve, Recipe(**options)) == end


def test_divergence_is_a_one_line_error():
    trainer = trainer_on(random_rows(10))
    with torch.no_grad():
        trainer.backbone.table[0] = torch.inf
    with pytest.raises(InputError, match="diverged in epoch 1; lower --learning-rate"):
        trainer.run_epoch()


def test_progress_estimates_the_time_left():
    assert describe(Status([], 0.5, 10), Recipe(epochs=2)) == "epoch 0.5 of 2, 30 s left"
    assert describe(Status([Point(1, 7.0, 0.05, 60.0)]), Recipe()) == (
        "epoch 1.0 of 200, loss 7.000, best validation N@10 0.0500 (epoch 1), 5 min to 3.3 h left"
    )
