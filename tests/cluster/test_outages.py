"""A full disk, and an MLflow that does not answer."""

import re
import socket

import pytest

from tests.cluster.support import run_with_own_disk
from tta4sr import evaluate, train
from tta4sr.commands import record
from tta4sr.tracking.tracker import Tracker


@pytest.mark.slow
def test_a_full_disk_is_named_and_damages_no_published_output(shop, tmp_path):
    inputs = shop.log, shop.dataset, shop.model
    done = run_with_own_disk(tmp_path, "8m", "-m", "tests.cluster.full_disk", tmp_path, *inputs)
    assert done.returncode == 0, done.stderr
    assert len(re.findall("refused: cannot write .*No space left on device", done.stdout)) == 8


@pytest.fixture
def silent_server(monkeypatch):
    """It takes connections, and never reads or answers."""
    with socket.create_server(("127.0.0.1", 0)) as server, monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        yield patch


def test_a_silent_mlflow_costs_one_timeout_and_no_results(shop, tmp_path, silent_server, capsys):
    model, run = tmp_path / "model", tmp_path / "run"
    small = {"width": 16, "depth": 1, "epochs": 1, "workers": 0}
    trained = train(dataset=shop.dataset, out=model, **small)["trained_on"]
    (metrics,) = evaluate(dataset=shop.dataset, model=model, tta="none", out=run, actors=0)
    warnings = capsys.readouterr().err
    silent_server.undo()
    for folder in model, run:
        assert f"in 1 s. The results are safe; later run: tta4sr log {folder}" in warnings
        record(folder)
    tracker = Tracker()
    (logged,) = tracker.client.search_runs(
        [tracker.experiment_id], f"tags.`tta4sr.folder` = '{run}'"
    )
    assert logged.data.metrics["ndcg_at_10"] == metrics["policies"][0]["ndcg_at_10"]
    (logged,) = tracker.client.search_runs([tracker.experiment_id], f"params.out = '{model}'")
    assert logged.data.params["width"] == "16"
    assert logged.data.metrics["validation_ndcg_at_10"] == trained["validation_ndcg_at_10"]
