"""`tta4sr train` on a real Ray cluster."""

import ipaddress
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.training.support import (
    ROOT,
    SMALL,
    dataset_of,
    planted_rows,
    random_rows,
    run_on_two_workers,
)
from tta4sr import InputError, storage, train
from tta4sr.config import read_yaml
from tta4sr.options.inputs import TrainOptions
from tta4sr.training import worker
from tta4sr.training.job import Recipe, Status, TrainingJob

RECIPE = {"epochs": 20, "patience": 0, "batch_size": 7, "learning_rate": 0.0002}
OPTIONS = RECIPE | SMALL | {"workers": 2}


def uninterrupted(folder):
    recipe = Recipe(sizes=SMALL, **RECIPE)
    worker.run(
        TrainingJob(str(folder / "data"), recipe, str(folder / "work"), str(folder / "whole"))
    )


def wait_for_epoch(out, epoch, running):
    """The number of epochs that are safely in the checkpoint."""
    deadline = time.monotonic() + 600
    while running() and time.monotonic() < deadline:
        for file in out.parent.glob(f".{out.name}.partial/*/work/status.json"):
            if (done := len(storage.read_json(str(file))["curve"])) >= epoch:
                return done
        time.sleep(0.02)
    raise AssertionError(f"the run never reached epoch {epoch}")


def training_workers():
    """Those of this test's own cluster."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::RayTrainWorker"):
                found.append(process)
    return found


@pytest.fixture(scope="module")
def killed(ray_head, tmp_path_factory):
    """A folder with a two-worker run whose driver got kill -9 after two epochs or more."""
    folder = tmp_path_factory.mktemp("killed")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    flags += [
        "--dataset",
        dataset_of(planted_rows(151), folder / "data"),
        "--out",
        folder / "model",
    ]
    with subprocess.Popen([sys.executable, ROOT / "pipelines/train.py", *flags]) as driver:
        try:
            wait_for_epoch(folder / "model", 2, lambda: driver.poll() is None)
            workers = training_workers()
            sockets = [socket for process in workers for socket in process.net_connections()]
        finally:
            driver.kill()
    assert len(workers) == 2
    assert not psutil.wait_procs(workers, timeout=60)[1]
    assert not (folder / "model").exists()
    shutil.copytree(folder / ".model.partial", folder / ".changed.partial")
    return folder, sockets


@pytest.mark.slow
def test_local_workers_stay_on_loopback(killed):
    addresses = {ipaddress.ip_address(socket.laddr.ip) for socket in killed[1]}
    assert addresses
    assert all((getattr(ip, "ipv4_mapped", None) or ip).is_loopback for ip in addresses)


@pytest.mark.slow
def test_a_killed_driver_and_then_a_killed_worker_change_nothing(killed, capsys):
    from mlflow import MlflowClient

    folder, out = killed[0], killed[0] / "model"
    before = wait_for_epoch(out, 2, lambda: True)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(train, dataset=folder / "data", out=out, **OPTIONS)
        assert wait_for_epoch(out, before + 2, lambda: not run.done()) < RECIPE["epochs"]
        training_workers()[0].kill()
        manifest = run.result()
    assert f"Resuming after epoch {before}" in capsys.readouterr().out

    run_on_two_workers(uninterrupted, folder)
    assert manifest == storage.read_json(str(folder / "whole/model.json"))  # with the weights' hash
    assert manifest["trained_on"]["best_epoch"] > before + 2
    assert not (folder / ".model.partial").exists()

    client = MlflowClient()
    wanted = f"params.out = '{out}' and attributes.status = 'FINISHED'"
    (found,) = client.search_runs([client.get_experiment_by_name("tta4sr").experiment_id], wanted)
    curve = Status.read(TrainingJob("", Recipe(), str(folder / "work"), "")).curve
    for name, field in ("loss", "loss"), ("validation_ndcg_at_10", "ndcg_at_10"):
        logged = [(m.step, m.value) for m in client.get_metric_history(found.info.run_id, name)]
        assert sorted(logged) == [(point.epoch, getattr(point, field)) for point in curve]


@pytest.mark.slow
def test_a_changed_config_starts_afresh(killed, capsys):
    folder = killed[0]
    given = {"dataset": folder / "data", "out": folder / "changed", "epochs": 1, "workers": 0}
    manifest = train(**given, **SMALL, force=True)
    assert manifest["trained_on"]["epochs"] == 1  # the old checkpoint has two or more
    printed = capsys.readouterr().out
    assert "Resuming" not in printed and "The last epoch was still the best" in printed


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return dataset_of(random_rows(20), tmp_path_factory.mktemp("command") / "data")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "sasrek"}, "did you mean 'sasrec'"),
        ({"loss": "hinge"}, "--loss 'hinge'"),
        ({"epochs": 0}, "--epochs 0"),
        ({"width": 63}, "multiple of 2"),
        ({"learning_rate": "nan"}, "--learning-rate"),
        ({"backbone": "nextitnet", "dropout": 0.1}, "has no dropout"),
        ({"dataset": "nowhere"}, "does not exist"),
        ({"workers": 500}, "too many"),
        ({"threads": 64}, "more than each worker's share"),
    ],
)
def test_mistakes_are_refused_and_leave_nothing(ray_head, dataset, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(**{"dataset": dataset, "out": tmp_path / "model"} | options)
    assert not list(tmp_path.iterdir())


def test_a_dataset_without_training_pairs_is_refused(tmp_path):
    dataset = dataset_of([[1, 2, 3], [3, 2, 1]], tmp_path / "data")
    with pytest.raises(InputError, match="nothing to learn"):
        train(dataset=dataset, out=tmp_path / "model")


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/train/*.yaml")), ids=os.path.basename)
def test_the_papers_recipes_are_valid(config):
    recipe = TrainOptions(dataset="data", out="model", **read_yaml(str(config))).recipe
    loss = "ce" if recipe.backbone in ("narm", "nextitnet", "lightsans") else "bce"
    assert (recipe.loss, recipe.learning_rate, recipe.batch_size) == (loss, 0.001, 256)
    assert Path(config).stem == f"paper-{recipe.backbone}"
